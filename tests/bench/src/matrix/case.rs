//! The matrix's dimensions, and which of their combinations to run.

use std::collections::BTreeSet;
use std::fmt;

use clap::{Args, ValueEnum};

use crate::matrix::commands::Command;
use crate::site::{Module, name};
use crate::traffic::{Kind, Traffic};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Source {
    File,
    Stdin,
    HttpServer,
    OtlpGrpc,
    OtlpProtobuf,
    OtlpJson,
    OtlpGrpcGzip,
    Fluent,
    FluentGzip,
    /// A message and an acknowledgement for each event
    FluentMessages,
    Kafka,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Sink {
    File,
    Console,
    DiskBuffer,
    Archive,
    Http,
    Firehose,
    OtlpGrpc,
    OtlpProtobuf,
    OtlpJson,
    Fluent,
    Kafka,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Size {
    #[value(name = "1.4KB")]
    Usual = 1400,
    #[value(name = "200B")]
    Small = 200,
    #[value(name = "100KB")]
    Large = 100_000,
    #[value(name = "4MB")]
    Huge = 4_000_000,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Volume {
    #[value(name = "1x")]
    Usual = 1,
    #[value(name = "10x")]
    Tenfold = 10,
}

/// The fields that choose the corpus come first, so that sorted cases share one while they can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Case {
    pub volume: Volume,
    pub kind: Kind,
    pub size: Size,
    pub module: Module,
    pub command: Command,
    pub sink: Sink,
    pub source: Source,
}

impl Case {
    pub const BASE: Self = Self {
        volume: Volume::Usual,
        kind: Kind::Clean,
        size: Size::Usual,
        module: Module::Redactor,
        command: Command::Run,
        sink: Sink::File,
        source: Source::File,
    };

    pub fn traffic(self) -> Traffic {
        Traffic::of(self.module)
    }

    pub fn between_files(self) -> Self {
        Self { source: Source::File, sink: Sink::File, ..self }
    }
}

/// Names what differs from [`Case::BASE`].
impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let base = Self::BASE;
        let parts = [
            Some(if self.command == base.command { name(self.module) } else { name(self.command) }),
            (self.source != base.source).then(|| format!("from {}", name(self.source))),
            (self.sink != base.sink).then(|| format!("to {}", name(self.sink))),
            (self.size != base.size).then(|| name(self.size)),
            (self.kind != base.kind).then(|| name(self.kind)),
            (self.volume != base.volume).then(|| name(self.volume)),
        ];
        out.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Dimension {
    Module,
    Source,
    Sink,
    Command,
    Size,
    Kind,
    Volume,
}

/// With no filter, each dimension is varied alone. Filters are combined, and the rest is as in the base case.
#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Cases of the matrix (lists, with commas)")]
pub struct Filters {
    #[arg(long, value_delimiter = ',')]
    module: Vec<Module>,
    #[arg(long, value_delimiter = ',')]
    source: Vec<Source>,
    #[arg(long, value_delimiter = ',')]
    sink: Vec<Sink>,
    #[arg(long, value_delimiter = ',')]
    command: Vec<Command>,
    #[arg(long, value_delimiter = ',')]
    size: Vec<Size>,
    #[arg(long, value_delimiter = ',')]
    kind: Vec<Kind>,
    #[arg(long, value_delimiter = ',')]
    volume: Vec<Volume>,
    /// Every value of these dimensions
    #[arg(long, value_delimiter = ',')]
    every: Vec<Dimension>,
    /// Every value of each dimension that has no filter. With none, that takes days
    #[arg(long)]
    all: bool,
}

impl Filters {
    /// Each comes with the same case between files, which it is compared with.
    pub fn cases(&self) -> BTreeSet<Case> {
        if *self == Self::default() {
            let alone = |&dimension| Self { every: vec![dimension], ..Self::default() }.cases();
            return Dimension::value_variants().iter().flat_map(alone).collect();
        }
        let mut cases = vec![Case::BASE];
        self.vary(&mut cases, Dimension::Module, &self.module, |case| &mut case.module);
        self.vary(&mut cases, Dimension::Source, &self.source, |case| &mut case.source);
        self.vary(&mut cases, Dimension::Sink, &self.sink, |case| &mut case.sink);
        self.vary(&mut cases, Dimension::Command, &self.command, |case| &mut case.command);
        self.vary(&mut cases, Dimension::Size, &self.size, |case| &mut case.size);
        self.vary(&mut cases, Dimension::Kind, &self.kind, |case| &mut case.kind);
        self.vary(&mut cases, Dimension::Volume, &self.volume, |case| &mut case.volume);
        let fitted = cases.into_iter().map(|case| case.command.fit(case));
        fitted.flat_map(|case| [case, case.between_files()]).collect()
    }

    fn vary<T: ValueEnum + Copy>(
        &self,
        cases: &mut Vec<Case>,
        dimension: Dimension,
        chosen: &[T],
        field: fn(&mut Case) -> &mut T,
    ) {
        let is_whole = self.every.contains(&dimension) || self.all && chosen.is_empty();
        let values = if is_whole { T::value_variants() } else { chosen };
        if !values.is_empty() {
            let with = |mut case: Case, value: &T| {
                *field(&mut case) = *value;
                case
            };
            let varied = cases.iter().flat_map(|&case| values.iter().map(move |to| with(case, to)));
            *cases = varied.collect();
        }
    }
}

#[test]
fn the_default_has_every_built_in_module_and_varies_one_thing_at_a_time() {
    let cases = Filters::default().cases();
    assert!(cases.iter().all(|case| case.to_string().matches(',').count() <= 1));
    let transforms = concat!(env!("CARGO_MANIFEST_DIR"), "/../../transforms");
    for entry in std::fs::read_dir(transforms).unwrap() {
        let module = entry.unwrap().file_name();
        assert!(cases.iter().any(|case| module == *case.to_string()), "{module:?} has no case");
    }
}

#[test]
fn filters_are_combined() {
    let (source, size) = (vec![Source::Kafka], vec![Size::Small]);
    let cases = Filters { source, size, ..Filters::default() }.cases();
    let names: Vec<_> = cases.iter().map(Case::to_string).collect();
    assert_eq!(names, ["redactor, 200B", "redactor, from kafka, 200B"]);
}
