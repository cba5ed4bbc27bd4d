//! The files that a scan can write beside its report: a picture, and its profiles as a table.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;

use super::{ArrayReport, Profile, ScanOptions, ScanReport};
use crate::engine::Scanner;
use crate::engine::job::Job;
use crate::error::{Result, error};
use crate::limits;
use crate::ops::image::PICTURE;
use crate::store::{Location, OutputFile, OutputKind, starts_with};

const TABLE: OutputKind = OutputKind {
    extension: ".csv",
    noun: ".csv file of a scan",
    recognises: |path| {
        Ok(starts_with(path, b"array,index,coordinate,has_data")? || path.is_file() && path.metadata()?.len() == 0)
    },
};

impl Scanner {
    /// Scans a store and writes the files. An existing one is replaced only if it is of its kind, which is checked first.
    pub(crate) fn scan_to_files(
        &self,
        store: Location,
        options: &ScanOptions,
        picture: Option<&Path>,
        table: Option<&Path>,
    ) -> Result<ScanReport> {
        if table.is_some() && options.by.is_none() {
            return Err(error!(InvalidArgument, "a CSV file holds profiles").suggest(
                "by",
                Some("..."),
                "names their dimension",
            ));
        }
        let job = Job::new(self, &options.hooks);
        let inputs = store.several(&job.opener)?.unwrap_or_else(|| vec![store.clone()]);
        let begin = |kind, path: Option<&Path>| {
            path.map(|path| OutputFile::begin(kind, &path.into(), &inputs, true, &job.opener)).transpose()
        };
        let mut picture = begin(PICTURE, picture)?;
        let prints_table = table == Some(Path::new("-"));
        let table = begin(TABLE, table.filter(|_| !prints_table))?;
        let dataset = options.request().open_what_is_readable(&job, &store)?;
        let report = super::driver::scan_dataset(&job, dataset, options)?;
        if let Some((_, file)) = &mut picture {
            file.write_all(&report.map_png()?)?;
        }
        if let Some((_, file)) = &table {
            write_profiles(&job, &report, file)?;
        }
        if prints_table {
            write_profiles(&job, &report, UntilClosed(io::stdout().lock()))?;
        }
        for (output, _) in picture.into_iter().chain(table) {
            output.publish()?;
        }
        Ok(report)
    }
}

/// A spreadsheet would run a cell that starts like a formula.
fn as_text(name: &str) -> Cow<'_, str> {
    let is_formula = name.trim_start().starts_with(['=', '+', '-', '@']) || name.starts_with(['\t', '\r']);
    if is_formula { format!("'{name}").into() } else { name.into() }
}

/// Whoever closes a pipe has read all that they want.
struct UntilClosed<W>(W);

fn unless_closed<T>(outcome: io::Result<T>, instead: T) -> io::Result<T> {
    if outcome.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) { Ok(instead) } else { outcome }
}

impl<W: Write> Write for UntilClosed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(self.0.write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.0.flush(), ())
    }
}

const COLUMNS: [&str; 9] = ["array", "index", "coordinate", "has_data", "valid", "min", "max", "mean", "std"];

fn row(array: &ArrayReport, profile: &Profile, step: u64) -> [String; COLUMNS.len()] {
    let extremes = profile.extremes(step).map(<[_; 2]>::from);
    let [min, max] = extremes.map(|both| both.map(|it| profile.text(it, array.data_type))).unwrap_or_default();
    let unrounded = |each: &Option<Vec<Option<f64>>>| {
        let value = each.as_ref().and_then(|each| each[(step - profile.steps.start) as usize]);
        value.map(|value| format!("{value:?}")).unwrap_or_default()
    };
    [
        as_text(&array.path).into_owned(),
        step.to_string(),
        profile.label(step).unwrap_or_default(),
        profile.has_data(step).to_string(),
        profile.step(step).map(|step| step.valid.to_string()).unwrap_or_default(),
        min,
        max,
        unrounded(&profile.mean),
        unrounded(&profile.std),
    ]
}

fn write_profiles(job: &Job<'_>, report: &ScanReport, target: impl Write) -> Result<()> {
    let columns = match report.arrays.first() {
        Some(array) if array.infinite.is_some() => 9,
        Some(array) if array.valid.is_some() => 7,
        _ => 4,
    };
    let mut table = csv::Writer::from_writer(target);
    let levels =
        report.arrays.iter().find_map(|array| array.profile.as_ref()).map_or(&[][..], |profile| &profile.levels);
    let headings = COLUMNS[..columns].iter().map(|&heading| heading.to_owned());
    table.write_record(headings.chain(levels.iter().map(|level| format!("q{level}")))).map_err(io::Error::from)?;
    for array in &report.arrays {
        let Some(profile) = &array.profile else { continue };
        limits::STEPS.check(profile.steps.end - profile.steps.start).map_err(|error| error.in_array(&array.path))?;
        for step in profile.steps.clone() {
            let quantiles =
                profile.quantiles.as_ref().and_then(|each| each[(step - profile.steps.start) as usize].as_ref());
            let quantile =
                |position: usize| quantiles.map(|values| format!("{:?}", values[position])).unwrap_or_default();
            let fields = row(array, profile, step).into_iter().take(columns).chain((0..levels.len()).map(quantile));
            table.write_record(fields).map_err(io::Error::from)?;
            job.proceed()?;
        }
    }
    Ok(table.flush()?)
}
