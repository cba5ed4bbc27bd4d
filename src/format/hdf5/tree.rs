//! Finding every group and dataset of a file. One unreadable member hides no other.

use std::collections::HashMap;
use std::rc::Rc;

use hdf5_reader::messages::link::LinkTarget;
use hdf5_reader::messages::{MSG_DATA_LAYOUT, MSG_DATASPACE, MSG_DATATYPE};

use super::attributes::Attributes;
use super::dataset::Member;
use super::dimensions;
use super::header::Header;
use super::image::Reader;
use super::links::{self, Links};
use crate::error::{Result, bail};
use crate::format::file::{Contents, is_fatal};
use crate::limits;
use crate::store::{join, names};

/// As many soft links as HDF5 itself follows for one name.
const MOST_HOPS: u32 = 16;
/// What a member costs of the budget besides its bytes, since links can make a few objects into very many paths.
const COST_OF_A_MEMBER: u64 = 512;

pub(super) fn read(reader: &Reader<'_>) -> Result<Contents> {
    let mut walker = Walker {
        reader,
        links: HashMap::new(),
        ancestors: Vec::new(),
        members: Vec::new(),
        groups: Vec::new(),
        contents: Contents::default(),
    };
    walker.visit("", reader.image.root, false)?;
    let Walker { members, groups, mut contents, .. } = walker;
    let is_netcdf = groups.iter().any(|(_, attributes)| attributes.show_netcdf)
        || members.iter().any(|member| member.attributes.show_netcdf);
    for (path, attributes) in groups {
        contents.add_group(&path, attributes.into_visible(is_netcdf))?;
    }
    let axes = dimensions::resolve(&members);
    for (member, axes) in members.into_iter().zip(axes).filter(|(member, _)| !member.attributes.is_bare_dimension) {
        let path = member.path.clone();
        if let Err(error) = member.into_array(reader, axes, is_netcdf).and_then(|array| contents.add_array(array)) {
            contents.add_error(&path, error);
        }
    }
    Ok(contents)
}

/// What a link leads to.
enum End {
    Object(u64),
    OtherFile,
    Nothing,
}

struct Walker<'a> {
    reader: &'a Reader<'a>,
    /// By the address of their group.
    links: HashMap<u64, Rc<Links>>,
    /// The addresses of the groups that are being visited.
    ancestors: Vec<u64>,
    members: Vec<Member>,
    /// By path. How their texts read is known only once the whole file has been seen.
    groups: Vec<(String, Attributes)>,
    contents: Contents,
}

impl Walker<'_> {
    /// `is_alias` says whether a soft link led here.
    fn visit(&mut self, path: &str, address: u64, is_alias: bool) -> Result<()> {
        let header = Header::read(self.reader, address)?;
        let is_group = links::is_group(&header);
        if !is_group && (path.is_empty() || !(header.has(MSG_DATASPACE) || header.has(MSG_DATA_LAYOUT))) {
            if path.is_empty() || !header.has(MSG_DATATYPE) {
                bail!(Damaged, "the object at byte {address} is not a group, a dataset or a named type");
            }
            return Ok(());
        }
        let attributes = Attributes::read(self.reader, &header, path)?;
        self.contents.lost_attributes.extend(attributes.lost.iter().map(|name| (path.to_owned(), name.clone())));
        if !is_group {
            self.members.push(Member::new(self.reader, path, address, is_alias, header, attributes)?);
            return Ok(());
        }
        limits::FOLDER_NESTING.check(self.ancestors.len() as u64)?;
        let links = self.links_of(address)?;
        // Refuses a bad name before anything below it is visited.
        self.contents.add_group(path, Default::default())?;
        self.groups.push((path.to_owned(), attributes));
        self.ancestors.push(address);
        if let Some(error) = &links.unnamed {
            self.contents.add_error(&join(path, "\u{fffd}"), error.clone().during("a member of the group"));
        }
        for (name, target) in &links.named {
            let path = join(path, name);
            self.reader.spend(COST_OF_A_MEMBER + path.len() as u64)?;
            match self.visit_link(&path, address, target, is_alias) {
                Ok(()) => {}
                Err(error) if is_fatal(&error) => return Err(error),
                Err(error) => {
                    // With the budget gone, nothing else can be read either.
                    self.reader.spend(0)?;
                    self.contents.add_error(&path, error);
                }
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    fn visit_link(&mut self, path: &str, group: u64, target: &LinkTarget, is_alias: bool) -> Result<()> {
        let reason = match (self.resolve(group, target, &mut 0)?, target) {
            (End::Object(address), _) if self.ancestors.contains(&address) => "to a group that holds it",
            (End::Object(address), LinkTarget::Hard { .. }) => return self.visit(path, address, is_alias),
            (End::Object(address), _) => return self.visit(path, address, true),
            (End::OtherFile, _) => {
                self.contents.external_links.push(path.to_owned());
                "into another file"
            }
            (End::Nothing, _) => "to nothing in this file",
        };
        self.reader.image.file.warn(format_args!("{path} is left out, since it is a link {reason}"));
        Ok(())
    }

    fn resolve(&mut self, group: u64, target: &LinkTarget, hops: &mut u32) -> Result<End> {
        let path = match target {
            LinkTarget::Hard { address } => return Ok(End::Object(*address)),
            LinkTarget::Soft { path } if *hops < MOST_HOPS => path,
            LinkTarget::External { .. } => return Ok(End::OtherFile),
            _ => return Ok(End::Nothing),
        };
        *hops += 1;
        self.reader.spend(path.len() as u64)?;
        let mut address = if path.starts_with('/') { self.reader.image.root } else { group };
        for name in names(path) {
            let links = self.links_of(address)?;
            let Some(target) = links.named.get(name) else { return Ok(End::Nothing) };
            match self.resolve(address, target, hops)? {
                End::Object(next) => address = next,
                end => return Ok(end),
            }
        }
        Ok(End::Object(address))
    }

    fn links_of(&mut self, group: u64) -> Result<Rc<Links>> {
        if let Some(links) = self.links.get(&group) {
            return Ok(links.clone());
        }
        let links = Rc::new(links::read(self.reader, &Header::read(self.reader, group)?)?);
        self.links.insert(group, links.clone());
        Ok(links)
    }
}
