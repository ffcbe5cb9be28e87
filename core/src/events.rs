//! Events as they travel: one NDJSON buffer, its index, and where each event came from.

use std::ops::Range;
use std::sync::Arc;

use sealpipe_json::{DocumentBuf, Documents, Error, Indexer, MAX_DOCUMENT_BYTES, Splice};
use serde::{Deserialize, Serialize};

use crate::{Ack, Outlet, Spares, spares};

static SPARES: Spares<DocumentBuf> = Spares::new();

/// Events on their way to a sink. Whoever holds the `Ack` owes the source an outcome.
pub struct Batch {
    pub events: Arc<Events>,
    pub ack: Ack,
}

/// The component that brought a run of events in, and the file or Kafka partition that it read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    /// When a live source received them, since the Unix epoch. `None` for recorded input, such as a file.
    #[serde(skip)]
    pub received_at_micros: Option<i64>,
}

/// Each event is a valid JSON object on one line.
#[derive(Clone, Default)]
pub struct Events {
    origin: Arc<Origin>,
    documents: DocumentBuf,
    offsets: Vec<u64>,
}

impl Drop for Events {
    fn drop(&mut self) {
        self.documents.clear();
        SPARES.keep(self.documents.capacity(), std::mem::take(&mut self.documents));
    }
}

impl Events {
    pub fn new(origin: Arc<Origin>) -> Self {
        Self::with_capacity(origin, 0, 0)
    }

    /// Room for about this much text and this many keys and values.
    pub fn with_capacity(origin: Arc<Origin>, text: usize, nodes: usize) -> Self {
        let mut documents = SPARES.take(text);
        // All of one size, so that a spare seldom has to move and leave a hole.
        if spares::is_about_a_batch(text) {
            documents.reserve(
                text.max(Outlet::BATCH_BYTES * 3 / 2),
                nodes.max(Outlet::BATCH_BYTES / 12),
            );
        } else {
            documents.reserve(text, nodes);
        }
        Self { origin, documents, offsets: Vec::new() }
    }

    pub fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    /// The byte offset of an event in its file, stream or request, or its message's Kafka offset.
    pub fn offset(&self, index: usize) -> u64 {
        self.offsets[index]
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    pub fn documents(&self) -> Documents<'_> {
        self.documents.view()
    }

    /// All the events, each ending in LF.
    pub fn ndjson(&self) -> &[u8] {
        self.documents().text
    }

    /// The memory that queues count against their bound.
    pub fn weight(&self) -> usize {
        let documents = self.documents();
        size_of::<Self>()
            + documents.text.len()
            + size_of_val(documents.nodes)
            + 2 * size_of_val(documents.ends)
    }

    /// Adds the event that `write` appends, unless it is too large or not a JSON object.
    pub fn push_with(
        &mut self,
        indexer: &mut Indexer,
        max_bytes: usize,
        offset: u64,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), Error> {
        self.documents.push_with(indexer, max_bytes, write).inspect(|()| self.offsets.push(offset))
    }

    /// Adds an event of `from` with these splices applied. See [`DocumentBuf::push_spliced`].
    pub fn push_spliced(
        &mut self,
        indexer: &mut Indexer,
        max_bytes: usize,
        (from, index): (&Self, usize),
        splices: &[Splice<'_>],
    ) -> Result<(), Error> {
        let pushed =
            self.documents.push_spliced(indexer, max_bytes, (from.documents(), index), splices);
        pushed.inspect(|()| self.offsets.push(from.offset(index)))
    }

    /// Adds one of sealpipe's own records, which must serialise as a JSON object.
    pub fn push_record(&mut self, indexer: &mut Indexer, offset: u64, record: &impl Serialize) {
        let write =
            |text: &mut Vec<u8>| serde_json::to_writer(text, record).expect("a record serialises");
        self.push_with(indexer, MAX_DOCUMENT_BYTES, offset, write)
            .expect("a record is a JSON object");
    }

    pub fn extend_from(&mut self, other: &Self, run: Range<usize>) {
        self.documents.extend_from(&other.documents, run.clone());
        self.offsets.extend_from_slice(&other.offsets[run]);
    }

    pub fn slice(&self, run: Range<usize>) -> Self {
        let mut part = Self::new(self.origin.clone());
        part.extend_from(self, run);
        part
    }
}
