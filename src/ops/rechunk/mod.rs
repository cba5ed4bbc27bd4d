//! Writing a store again: in other chunks and codecs, cut, or joined with others.

mod agreement;
mod attributes;
mod companions;
mod concat;
mod conversion;
mod options;
mod times;
mod verbatim;

pub(super) use agreement::require_agreement;
use conversion::{Content, Conversion};
pub use options::{NewFill, RechunkOptions, RechunkReport};

use super::Scanner;
use crate::engine::coordinates::Coordinates;
use crate::engine::job::Job;
use crate::engine::retile::Layer;
use crate::error::Result;
use crate::format::zarr::Opaque;
use crate::geometry::Region;
use crate::store::Location;

impl Scanner {
    /// Writes an array, a group or a file to `output` as Zarr. Cells keep their bits, and all other metadata stays.
    ///
    /// ```no_run
    /// use chunkscan::{Backend, RechunkOptions, Scanner};
    ///
    /// let options = RechunkOptions::new("time=-1,lat=32,lon=32".parse()?).compressor("zstd:5".parse()?);
    /// Scanner::new(Backend::Auto)?.rechunk("maps.zarr", "series.zarr", &options)?;
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the request does not fit the store, the budget is too small, the output is refused, a chunk cannot be read,
    /// or a filter would change a value. A local output then does not appear, and an old one stays whole.
    pub fn rechunk(
        &self,
        source: impl Into<Location>,
        output: impl Into<Location>,
        options: &RechunkOptions,
    ) -> Result<RechunkReport> {
        let (job, source) = (Job::new(self, &options.hooks), source.into());
        let (dataset, _) = companions::open_with_companions(&job, &source, &options.arrays)?;
        let mut conversion = Conversion::new(&job, &dataset, options)?;
        let regions = options.selection.regions(&Coordinates::new(&job, &dataset))?;
        for variable in &dataset.arrays {
            let mut add = || {
                let (region, mut node) = (regions.of(variable)?, conversion.node(variable)?);
                let is_cut = region != Region::whole(&variable.shape);
                if is_cut {
                    attributes::after_cut(
                        &job,
                        &mut conversion.template.contents.groups,
                        &mut node,
                        variable,
                        &region,
                    )?;
                }
                let content = match conversion.source_to_rewrite(variable, is_cut)? {
                    Ok(array) => Content::Layers(vec![Layer::new(&array, region)]),
                    Err(reason) if is_cut => Content::Opaque(
                        job.on_threads(|| Opaque::read(&*conversion.template.store, &node, &region))?,
                        reason,
                    ),
                    Err(reason) => Content::Verbatim(reason),
                };
                conversion.add(node, content)
            };
            add().map_err(|error| error.in_array(&variable.path))?;
        }
        conversion.write(&output.into(), &[&source], || job.require_unchanged(&dataset))
    }
}
