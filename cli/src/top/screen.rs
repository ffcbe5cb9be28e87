//! `top` on a terminal. Readings come from a thread, so keys work while the pipeline does not answer.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use ratatui::Frame;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, RenderDirection, Row, Sparkline, Table, TableState};
use sealpipe_pipeline::control::{Client, ComponentStatus, Status};
use tokio::signal::unix::{SignalKind, signal};

use super::table::{self, FINDINGS, HEADINGS, REJECTED, Reading, STATE};
use crate::terminal::harmless;

const HISTORY: usize = 400;
/// The columns that a narrow terminal goes without, in this order.
const SPARE_COLUMNS: [&str; 5] = ["IN", "IN/s", "OUT", "TYPE", "WAITING"];

enum News {
    Status(anyhow::Result<Status>),
    Terminal(Event),
    Quit,
}

struct Screen {
    reading: Reading,
    /// Why the reading is not fresh.
    trouble: Option<String>,
    /// By component, its incoming rates, the newest first.
    history: HashMap<String, VecDeque<f64>>,
    table: TableState,
}

pub fn show(client: Client, reading: Reading, interval: Duration) -> io::Result<()> {
    let (sender, news) = mpsc::channel();
    quit_on_signal(sender.clone())?;
    let mut terminal = ratatui::try_init()?;
    let keys = sender.clone();
    thread::spawn(
        move || while keys.send(event::read().map_or(News::Quit, News::Terminal)).is_ok() {},
    );
    thread::spawn(move || {
        while {
            thread::sleep(interval);
            sender.send(News::Status(client.status())).is_ok()
        } {}
    });
    let table = TableState::new().with_selected(0);
    let mut screen = Screen { reading, trouble: None, history: HashMap::new(), table };
    let ended = loop {
        if let Err(error) = terminal.draw(|frame| screen.draw(frame)) {
            break Err(error);
        }
        match news.recv().unwrap_or(News::Quit) {
            News::Status(Ok(status)) => screen = screen.with(status),
            News::Status(Err(error)) => {
                screen.trouble = error.to_string().lines().next().map(harmless)
            }
            News::Terminal(Event::Key(KeyEvent { code, modifiers, .. })) => match code {
                KeyCode::Char('q') | KeyCode::Esc => break Ok(()),
                KeyCode::Char('c') if modifiers.contains(KeyModifiers::CONTROL) => break Ok(()),
                KeyCode::Down | KeyCode::Char('j') => screen.table.select_next(),
                KeyCode::Up | KeyCode::Char('k') => screen.table.select_previous(),
                KeyCode::Home | KeyCode::Char('g') => screen.table.select_first(),
                KeyCode::End | KeyCode::Char('G') => screen.table.select_last(),
                _ => {}
            },
            News::Terminal(_) => {}
            News::Quit => break Ok(()),
        }
    };
    ratatui::restore();
    ended
}

/// So that `kill` and `timeout` leave the terminal usable.
fn quit_on_signal(sender: Sender<News>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _inside = runtime.enter();
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        });
        sender.send(News::Quit)
    });
    Ok(())
}

impl Screen {
    fn with(mut self, status: Status) -> Self {
        let reading = self.reading.then(status);
        let history = reading.status.components.iter().map(|component| {
            let mut rates = self.history.remove(&component.name).unwrap_or_default();
            rates.push_front(reading.rate(component, |it| it.received).unwrap_or_default());
            rates.truncate(HISTORY);
            (component.name.clone(), rates)
        });
        Self { history: history.collect(), reading, trouble: None, table: self.table }
    }

    fn draw(&mut self, frame: &mut Frame<'_>) {
        let rows = self.reading.status.components.len().min(1000) as u16 + 1;
        // The table gives way on a short terminal, since it can scroll.
        let rows = rows.min((frame.area().height * 2 / 3).max(2));
        let [title, warning, table, details, keys] =
            Layout::vertical([Length(1), Length(1), Length(rows), Fill(1), Length(1)])
                .areas(frame.area());
        frame.render_widget(self.reading.title().bold(), title);
        let trouble = self.trouble.as_ref().map(|cause| format!("Waiting: {cause}"));
        if let Some(text) = trouble.as_deref().or(self.reading.warning()) {
            frame.render_widget(text.red().bold(), warning);
        }
        self.draw_table(frame, table);
        if let Some(chosen) =
            self.table.selected().and_then(|at| self.reading.status.components.get(at))
        {
            self.draw_details(frame, details, chosen);
        }
        frame.render_widget("↑↓ choose a component   q quit".dim(), keys);
    }

    fn draw_table(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let cells = self.reading.rows();
        // Figures get their full width from the start, so that columns stand still.
        let mut widths = table::widths(&cells).map(|width| width.max(5) as u16);
        widths[STATE - 1] = widths[STATE - 1].max(9);
        let mut columns: Vec<_> = (0..HEADINGS.len()).collect();
        let needs =
            |columns: &[usize], gap| columns.iter().map(|&at| widths[at] + gap).sum::<u16>() - gap;
        for spare in SPARE_COLUMNS {
            if needs(&columns, 1) > area.width {
                columns.retain(|&column| HEADINGS[column] != spare);
            }
        }
        let gap = if needs(&columns, 2) <= area.width { 2 } else { 1 };
        let row = |cells: &[String]| {
            Row::new(columns.iter().map(|&column| {
                let text = cells[column].clone();
                let style = match (column, text.as_str()) {
                    (_, text) if text == HEADINGS[column] => Style::new().bold(),
                    (_, "0" | "-") => Style::new().dim(),
                    (REJECTED, _) => Style::new().yellow(),
                    (FINDINGS, _) => Style::new().cyan(),
                    (STATE, "ok") => Style::new().green(),
                    (STATE, _) => Style::new().red().bold(),
                    _ => Style::new(),
                };
                let line = Line::styled(text, style);
                if table::is_figure(column) { line.right_aligned() } else { line }
            }))
        };
        let constraint = |&column: &usize| {
            if column == 0 { Max(widths[column]) } else { Length(widths[column]) }
        };
        let table =
            Table::new(cells.iter().map(|cells| row(cells)), columns.iter().map(constraint))
                .header(row(&HEADINGS.map(String::from)))
                .column_spacing(gap)
                .row_highlight_style(Style::new().reversed())
                .style(if self.trouble.is_some() { Style::new().dim() } else { Style::new() });
        frame.render_stateful_widget(table, area, &mut self.table);
    }

    fn draw_details(&self, frame: &mut Frame<'_>, area: Rect, component: &ComponentStatus) {
        let ComponentStatus { section, name, inputs, .. } = component;
        let reads =
            if inputs.is_empty() { String::new() } else { format!("← {} ", inputs.join(", ")) };
        let block = Block::new()
            .borders(Borders::TOP)
            .title(harmless(&format!(" {section}.{name} {reads}")));
        let [_, area] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        let [chart, list] = Layout::vertical([Max(4), Fill(1)]).areas(block.inner(area));
        frame.render_widget(block, area);

        let rates = self.history.get(name).into_iter().flatten().take(chart.width.into());
        let peak = rates.clone().copied().fold(0.0, f64::max);
        let bars: Vec<_> = rates.map(|rate| (rate * 10.0) as u64).collect();
        let caption = Block::new().title(format!("IN/s, at most {}", table::short(peak)).dim());
        let sparkline = Sparkline::default().data(bars).direction(RenderDirection::RightToLeft);
        frame.render_widget(sparkline.block(caption).cyan(), chart);

        let details = table::details(component);
        let longest =
            details.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(60);
        let rows = details.into_iter().map(|(name, value)| Row::new([name.dim(), value.into()]));
        frame.render_widget(Table::new(rows, [Length(longest as u16), Fill(1)]), list);
    }
}
