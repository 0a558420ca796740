//! Moves about a pool's tree, looking up only the names that the last path did not have.

use pmfs_core::Node;

use crate::copy::path::TreePath;

pub struct Cursor {
    path: TreePath,
    /// The top, and then each directory of `path`.
    nodes: Vec<Node>,
}

impl Cursor {
    pub fn new(top: Node) -> Self {
        Self { path: TreePath::default(), nodes: vec![top] }
    }

    /// Finds `goal`. `enter` gives what a name in a directory leads to.
    pub fn move_to<E>(
        &mut self,
        goal: &TreePath,
        enter: impl Fn(Node, &[u8]) -> Result<Node, E>,
    ) -> Result<Node, E> {
        let route = self.path.route_to(goal);
        self.path = route.fork.clone();
        self.nodes.truncate(self.path.depth() + 1);
        for (path, name) in route.descent {
            self.nodes.push(enter(self.directory(), name)?);
            self.path = path.clone();
        }
        Ok(self.directory())
    }

    /// Steps out of an empty directory that is about to be removed, if it is in it.
    pub fn leave(&mut self, directory: Node) {
        if let Some((parent, _)) = self.path.split().filter(|_| self.directory() == directory) {
            self.path = parent.clone();
            self.nodes.pop();
        }
    }

    fn directory(&self) -> Node {
        self.nodes[self.path.depth()]
    }
}
