//! Reads a crate's modules, with the names that each binds and the paths that it writes. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::{
    Attribute, ImplItem, Item, UseTree,
    visit::{self, Visit},
};

/// The segments of a path. A module's own path starts below the crate's root.
pub type Path = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// It stands in its parent's file.
    pub is_inline: bool,
    pub is_folder: bool,
    /// What it defines itself.
    pub items: BTreeSet<String>,
    /// By the name that a `use` binds.
    pub imports: BTreeMap<String, Path>,
    pub globs: Vec<Path>,
    /// As they are written, in imports and elsewhere.
    pub paths: BTreeSet<Path>,
}

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<Path, Module>,
}

/// Gives a file's text by its path from the root's folder.
type Read<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Crate {
    pub fn load(root: &str, read: Read<'_>) -> Self {
        let mut source = Self::default();
        let text = read(root).unwrap_or_else(|| panic!("cannot read {root}"));
        source.add(&[], Module::default(), &parse(root, &text), read);
        source
    }

    fn add(&mut self, path: &[String], mut module: Module, items: &[Item], read: Read<'_>) {
        for item in items {
            let Item::Mod(child) = item else {
                module.items.extend(describe(item).1.map(ToString::to_string));
                module.visit_item(item);
                continue;
            };
            if is_test(&child.attrs) || child.ident == "tests" {
                continue;
            }
            let path = [path, &[child.ident.to_string()]].concat();
            if let Some((_, items)) = &child.content {
                self.add(&path, Module { is_inline: true, ..Module::default() }, items, read);
                continue;
            }
            let name = path.join("/");
            let (file, folder) = (read(&format!("{name}.rs")), read(&format!("{name}/mod.rs")));
            let child = Module { is_folder: folder.is_some(), ..Module::default() };
            let text =
                file.or(folder).unwrap_or_else(|| panic!("neither {name}.rs nor {name}/mod.rs exists"));
            self.add(&path, child, &parse(&name, &text), read);
            module.is_folder = true;
        }
        self.modules.insert(path.to_vec(), module);
    }
}

fn parse(name: &str, text: &str) -> Vec<Item> {
    syn::parse_file(text).unwrap_or_else(|error| panic!("{name}: {error}")).items
}

/// An item's attributes, and the name that it defines.
fn describe(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Union(item) => (&item.attrs, Some(&item.ident)),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_test(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |ident: &syn::Ident| {
            let is_itself = ident == "self" && !prefix.is_empty();
            prefix.iter().cloned().chain((!is_itself).then(|| ident.to_string())).collect::<Path>()
        };
        let (path, name) = match tree {
            UseTree::Path(step) => return self.add_use(&with(&step.ident), &step.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(prefix, tree)),
            UseTree::Name(leaf) => (with(&leaf.ident), with(&leaf.ident).pop()),
            UseTree::Rename(leaf) => (with(&leaf.ident), Some(leaf.rename.to_string())),
            UseTree::Glob(_) => (prefix.to_vec(), None),
        };
        self.paths.insert(path.clone());
        match name {
            Some(name) => _ = self.imports.insert(name, path),
            None => self.globs.push(path),
        }
    }

    /// A lone name is a variable, an item of this module, or an import that has been noted.
    fn add_path(&mut self, path: Path) {
        if path.len() > 1 {
            self.paths.insert(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        if !is_test(describe(item).0) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(function) if is_test(&function.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// `pub(in path)` uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// What macros and attributes are given is not parsed. serde takes its paths as strings.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut path, mut colons) = (Path::new(), 0);
        for token in tokens.clone() {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.add_path(std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(ident) => path.push(ident.to_string()),
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Literal(literal) => {
                    self.add_path(
                        literal.to_string().trim_matches('"').split("::").map(str::to_owned).collect(),
                    );
                }
                TokenTree::Punct(_) => {}
            }
        }
        self.add_path(path);
    }
}
