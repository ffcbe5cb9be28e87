//! An event between steps. It is written out and indexed again only if a step follows one that changed it.

use sealpipe_sdk::json::{Editor, Indexer, Node, Value};

pub struct Draft<'a> {
    text: &'a [u8],
    root: Value<'a>,
    editor: &'a mut Editor,
    indexer: &'a mut Indexer,
    /// The text and index that the editor refers to, if not the event's own.
    rewritten: Option<(Vec<u8>, Vec<Node>)>,
}

impl<'a> Draft<'a> {
    pub fn new(
        text: &'a [u8],
        root: Value<'a>,
        editor: &'a mut Editor,
        indexer: &'a mut Indexer,
    ) -> Self {
        Self { text, root, editor, indexer, rewritten: None }
    }

    /// Shows `change` the event as the earlier steps left it.
    pub fn step<T>(&mut self, change: impl FnOnce(Value<'_>, &mut Editor) -> T) -> T {
        if !self.editor.is_empty() {
            let text = self.write();
            let mut nodes = Vec::with_capacity(text.len() / 8);
            self.indexer.index(&text, &mut nodes).expect("each step writes JSON");
            self.rewritten = Some((text, nodes));
        }
        let root =
            self.rewritten.as_ref().map_or(self.root, |(text, nodes)| Value::root(text, nodes));
        change(root, self.editor)
    }

    pub fn finish(mut self) {
        if self.rewritten.is_some() {
            let text = self.write();
            self.editor.splice_with(0..self.text.len(), |out| out.extend_from_slice(&text));
        }
    }

    fn write(&mut self) -> Vec<u8> {
        let (text, root) = match &self.rewritten {
            Some((text, nodes)) => (&text[..], Value::root(text, nodes)),
            None => (self.text, self.root),
        };
        let mut written = Vec::with_capacity(text.len() + 128);
        self.editor.write(text, root, &mut written);
        written
    }
}
