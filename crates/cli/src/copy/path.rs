//! Paths that share their ancestors, so that one costs the same at any depth.

use std::collections::HashMap;
use std::rc::Rc;
use std::{fmt, io};

use pmfs_core::Escaped;

/// A path below the top of a tree. No name in it is empty, `.` or `..`, so it cannot lead out.
#[derive(Clone, Default)]
pub struct TreePath(Option<Rc<Step>>);

struct Step {
    parent: TreePath,
    name: Box<[u8]>,
    depth: usize,
}

/// The way from one path to another.
pub struct Route<'a> {
    /// The ancestor to go up to.
    pub fork: &'a TreePath,
    /// The paths to go down through from there, each with its last name.
    pub descent: Vec<(&'a TreePath, &'a [u8])>,
}

impl TreePath {
    pub fn join(&self, name: &[u8]) -> io::Result<Self> {
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
            let message = format!("refused: \"{}\" could lead out of the tree", Escaped(name));
            return Err(io::Error::other(message));
        }
        let step = Step { parent: self.clone(), name: name.into(), depth: self.depth() + 1 };
        Ok(Self(Some(Rc::new(step))))
    }

    pub fn is_top(&self) -> bool {
        self.0.is_none()
    }

    pub fn depth(&self) -> usize {
        self.0.as_ref().map_or(0, |step| step.depth)
    }

    /// The parent and the last name. The top of the tree has neither.
    pub fn split(&self) -> Option<(&TreePath, &[u8])> {
        self.0.as_ref().map(|step| (&step.parent, &step.name[..]))
    }

    /// Takes as long as the route is. The fork is the last ancestor that both were joined from.
    pub fn route_to<'a>(&self, goal: &'a TreePath) -> Route<'a> {
        let mut route = Route { fork: goal, descent: Vec::new() };
        let mut here = self;
        while here.identity() != route.fork.identity() {
            match (here.split(), route.fork.split()) {
                (Some((parent, _)), _) if here.depth() > route.fork.depth() => here = parent,
                (_, Some((parent, name))) => {
                    route.descent.push((route.fork, name));
                    route.fork = parent;
                }
                (_, None) => break,
            }
        }
        route.descent.reverse();
        route
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        PathSpeller::default().spell(self).to_vec()
    }

    /// The same for a path and its clones, and for no other while they last.
    fn identity(&self) -> Option<*const Step> {
        self.0.as_ref().map(Rc::as_ptr)
    }
}

/// Left to itself, each step would drop its parent, with a stack frame for every level.
impl Drop for Step {
    fn drop(&mut self) {
        let mut next = self.parent.0.take();
        while let Some(mut step) = next.and_then(Rc::into_inner) {
            next = step.parent.0.take();
        }
    }
}

impl fmt::Display for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_top() { f.write_str(".") } else { Escaped(&self.to_bytes()).fmt(f) }
    }
}

/// Spells out paths, each by changing only the end of the one before.
#[derive(Default)]
pub struct PathSpeller {
    path: TreePath,
    /// Each name of `path`, with a `/` before it.
    text: Vec<u8>,
    /// Where in `text` each of those `/` is.
    slashes: Vec<usize>,
}

impl PathSpeller {
    pub fn spell(&mut self, path: &TreePath) -> &[u8] {
        let Route { fork, descent } = self.path.route_to(path);
        if let Some(end) = self.slashes.drain(fork.depth()..).next() {
            self.text.truncate(end);
        }
        for (_, name) in descent {
            self.slashes.push(self.text.len());
            self.text.push(b'/');
            self.text.extend_from_slice(name);
        }
        self.path = path.clone();
        self.text.get(1..).unwrap_or_default()
    }
}

/// Reads the paths of an archive, so that they share their ancestors as those of a walk do.
#[derive(Default)]
pub struct PathParser {
    /// Every ancestor so far, by its parent and its name.
    directories: HashMap<(Option<*const Step>, Vec<u8>), TreePath>,
    /// The ancestors of the last path, from the top down. The next mostly has the same.
    recent: Vec<TreePath>,
}

impl PathParser {
    /// Reads a path as tar does: a leading `/` means the top of the tree.
    pub fn parse(&mut self, text: &[u8]) -> io::Result<TreePath> {
        let mut names =
            text.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
        let Some(last) = names.next_back() else { return Ok(TreePath::default()) };
        let mut depth = 0;
        for name in names {
            let recent = self.recent.get(depth).and_then(TreePath::split);
            if recent.is_none_or(|(_, recent)| recent != name) {
                self.recent.truncate(depth);
                self.descend(name)?;
            }
            depth += 1;
        }
        self.recent.truncate(depth);
        self.innermost().join(last)
    }

    fn innermost(&self) -> TreePath {
        self.recent.last().cloned().unwrap_or_default()
    }

    fn descend(&mut self, name: &[u8]) -> io::Result<()> {
        let parent = self.innermost();
        let new = parent.join(name)?;
        let known = self.directories.entry((parent.identity(), name.to_vec())).or_insert(new);
        self.recent.push(known.clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_between_neighbours_is_short_at_any_depth() -> io::Result<()> {
        for depth in [10_000, 100_000] {
            let mut parser = PathParser::default();
            let from = parser.parse(("d/".repeat(depth) + "a/b/c").as_bytes())?;
            let elsewhere = parser.parse(b"/e/./f")?;
            let to = parser.parse(("d/".repeat(depth) + "x/y").as_bytes())?;

            let Route { fork, descent } = from.route_to(&to);
            assert_eq!(fork.depth(), depth);
            assert_eq!(Vec::from_iter(descent.iter().map(|&(_, name)| name)), [b"x", b"y"]);
            assert!(from.route_to(&elsewhere).fork.is_top());
            assert_eq!(elsewhere.to_string(), "e/f");
        }
        Ok(())
    }
}
