//! A list that shares the lists of a target's dependencies, so that deep graphs cost linear time.

use std::{collections::HashSet, rc::Rc};

#[derive(Debug)]
struct Node<T> {
    items: Vec<T>,
    children: Vec<Nested<T>>,
}

#[derive(Debug)]
pub struct Nested<T>(Option<Rc<Node<T>>>);

impl<T> Clone for Nested<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Nested<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Nested<T> {
    pub fn new(items: Vec<T>, children: impl IntoIterator<Item = Self>) -> Self {
        let mut children: Vec<Self> =
            children.into_iter().filter(|child| child.0.is_some()).collect();
        if items.is_empty() && children.len() <= 1 {
            return children.pop().unwrap_or_default();
        }
        Self(Some(Rc::new(Node { items, children })))
    }

    /// The items in link order: a target's before those of all that it depends on.
    pub fn to_vec(&self) -> Vec<&T> {
        let mut reversed = Vec::new();
        self.visit(&mut HashSet::new(), &mut reversed);
        reversed.reverse();
        reversed
    }

    fn visit<'a>(&'a self, seen: &mut HashSet<*const Node<T>>, reversed: &mut Vec<&'a T>) {
        if let Some(node) = self.0.as_ref().filter(|node| seen.insert(Rc::as_ptr(node))) {
            node.children.iter().rev().for_each(|child| child.visit(seen, reversed));
            reversed.extend(node.items.iter().rev());
        }
    }
}
