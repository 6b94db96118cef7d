//! Progress on stderr and tables on stdout, for the commands that work through labelled rows.

use std::{
    io::{Result, Write},
    sync::Mutex,
    time::{Duration, Instant},
};

use comfy_table::CellAlignment;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::tune::{Progress, Table};

/// How often progress is logged where no bar can be drawn.
const LOG_INTERVAL: Duration = Duration::from_secs(15);

/// A bar on a terminal, and log lines elsewhere.
#[derive(Default)]
pub struct Bar(Mutex<Option<(ProgressBar, Instant)>>);

impl Progress for Bar {
    fn begin(&self, stage: &str, steps: usize) {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {eta} left").expect("it is valid");
        let bar = ProgressBar::new(steps as u64).with_style(style).with_message(stage.to_owned());
        *self.0.lock().expect("nothing panics under the lock") =
            Some((bar.with_finish(ProgressFinish::AndClear), Instant::now()));
    }

    fn advance(&self, steps: usize) {
        let mut current = self.0.lock().expect("nothing panics under the lock");
        let Some((bar, logged)) = &mut *current else { return };
        bar.inc(steps as u64);
        let (done, all) = (bar.position(), bar.length().unwrap_or(0));
        if done >= all {
            bar.finish_and_clear();
            tracing::info!("{}: done in {:.1} s", bar.message(), bar.elapsed().as_secs_f32());
        } else if bar.is_hidden() && logged.elapsed() >= LOG_INTERVAL {
            *logged = Instant::now();
            tracing::info!("{}: {done} of {all}", bar.message());
        }
    }
}

/// Prints `json` if it is `wanted`, and else `tables`. Either way `warnings` are logged last.
pub fn result(
    wanted: bool,
    json: &impl serde::Serialize,
    tables: &[Table],
    warnings: &[String],
) -> Result<()> {
    let text = match wanted {
        true => serde_json::to_string(json)?,
        false => tables.iter().map(text).collect::<Vec<_>>().join("\n\n"),
    };
    let printed = writeln!(std::io::stdout(), "{text}");
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    printed
}

fn text(table: &Table) -> String {
    // Names come from files and servers, and must not steer the terminal.
    let plain = |text: &String| text.replace(char::is_control, " ");
    let mut drawn = comfy_table::Table::new();
    drawn.load_style(comfy_table::presets::NOTHING).set_header(table.header.iter().map(plain));
    drawn.add_rows(table.rows.iter().map(|row| row.iter().map(plain)));
    drawn.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    format!("{}\n{}", plain(&table.title), drawn.trim_fmt())
}
