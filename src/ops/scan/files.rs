//! The files that a scan can write beside its report: a picture, and its profiles as a table.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::{ScanOptions, ScanReport};
use crate::engine::Scanner;
use crate::engine::job::Job;
use crate::error::{Result, error};
use crate::limits;
use crate::store::{Location, OutputFile, OutputKind, starts_with};

const PICTURE: OutputKind =
    OutputKind { extension: ".png", noun: ".png file", recognises: |path| starts_with(path, b"\x89PNG") };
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
        let begin = |kind, path: Option<&Path>| {
            path.map(|path| OutputFile::begin(kind, &path.into(), std::slice::from_ref(&store), true, &job.opener))
                .transpose()
        };
        let mut picture = begin(PICTURE, picture)?;
        let table = begin(TABLE, table)?;
        let report = super::driver::scan_dataset(&job, &job.open(&store, &options.arrays)?, options)?;
        if let Some((_, file)) = &mut picture {
            file.write_all(&report.map_png()?)?;
        }
        if let Some((_, file)) = &table {
            write_profiles(&job, &report, file)?;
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

fn write_profiles(job: &Job<'_>, report: &ScanReport, file: &File) -> Result<()> {
    const COLUMNS: [&str; 7] = ["array", "index", "coordinate", "has_data", "valid", "min", "max"];
    let profiles = || report.arrays.iter().filter_map(|array| Some((array, array.profile.as_ref()?)));
    let columns = if report.arrays.iter().any(|array| array.valid.is_some()) { 7 } else { 4 };
    let mut table = csv::Writer::from_writer(file);
    table.write_record(&COLUMNS[..columns]).map_err(io::Error::from)?;
    for (array, profile) in profiles() {
        limits::STEPS.check(profile.steps.end - profile.steps.start).map_err(|error| error.in_array(&array.path))?;
        for step in profile.steps.clone() {
            let extremes = profile.extremes(step).map(<[_; 2]>::from);
            let [min, max] = extremes.map(|both| both.map(|it| profile.text(it, array.data_type))).unwrap_or_default();
            let valid = profile.step(step).map(|step| step.valid.to_string());
            let coordinate = profile.label(step).unwrap_or_default();
            let has_data = profile.has_data(step).to_string();
            let row = [
                as_text(&array.path).into_owned(),
                step.to_string(),
                coordinate,
                has_data,
                valid.unwrap_or_default(),
                min,
                max,
            ];
            table.write_record(&row[..columns]).map_err(io::Error::from)?;
            job.proceed()?;
        }
    }
    Ok(table.flush()?)
}
