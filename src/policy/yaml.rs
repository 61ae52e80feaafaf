//! YAML as a bounded tree in which every scalar is text and every node knows its line.
//!
//! No type is ever guessed, so the device ids `2330` and `1e30` stay what they are.

use std::collections::BTreeMap;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle};

const DEEPEST: usize = 8;
/// Counted with every alias expanded.
const MOST_NODES: usize = 10_000;

#[derive(Debug, PartialEq)]
pub struct Error {
    pub line: usize,
    pub problem: String,
}

#[derive(Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

/// A collection whose end has not come yet.
struct Open {
    line: usize,
    anchor: usize,
    close: fn(Vec<Rc<Node>>) -> Value,
    items: Vec<Rc<Node>>,
    nodes_before: usize,
}

/// The one document that is not empty, if there is one.
pub fn parse(text: &str) -> Result<Option<Rc<Node>>, Error> {
    let mut document = None;
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: BTreeMap<usize, (Rc<Node>, usize)> = BTreeMap::new();
    let mut nodes = 0;
    for item in Parser::new_from_str(text) {
        let (event, span) =
            item.map_err(|error| Error { line: error.marker().line(), problem: error.info().to_string() })?;
        let line = span.start.line();
        let refuse = |problem: String| Err(Error { line, problem });
        let (node, anchor, nodes_before) = match event {
            Event::SequenceStart { anchor_id: anchor, .. } | Event::MappingStart { anchor_id: anchor, .. } => {
                if open.len() == DEEPEST {
                    return refuse(format!("nested deeper than the limit of {DEEPEST} levels"));
                }
                let close = if matches!(event, Event::SequenceStart { .. }) { Value::List } else { Value::Map };
                open.push(Open { line, anchor, close, items: Vec::new(), nodes_before: nodes });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { line, anchor, close, items, nodes_before }) = open.pop() else { continue };
                (Rc::new(Node { line, value: close(items) }), anchor, nodes_before)
            }
            Event::Scalar { value, style, anchor_id, .. } => {
                let null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let value = if null { Value::Null } else { Value::Text(value.into_owned()) };
                (Rc::new(Node { line, value }), anchor_id, nodes)
            }
            Event::Alias { anchor_id, .. } => {
                let Some((node, size)) = anchors.get(&anchor_id) else {
                    return refuse("an alias refers to the value that holds it".into());
                };
                nodes += size - 1;
                (Rc::clone(node), 0, nodes)
            }
            _ => continue,
        };
        nodes += 1;
        if nodes > MOST_NODES {
            return refuse(format!("more than the limit of {MOST_NODES} values, with aliases expanded"));
        }
        if anchor != 0 {
            anchors.insert(anchor, (Rc::clone(&node), nodes - nodes_before));
        }
        match open.last_mut() {
            Some(parent) => parent.items.push(node),
            None if matches!(node.value, Value::Null) => {}
            None if document.is_some() => return Err(node.error("a second YAML document; the file must hold one")),
            None => document = Some(node),
        }
    }
    Ok(document)
}

impl Node {
    pub fn error(&self, problem: impl Into<String>) -> Error {
        Error { line: self.line, problem: problem.into() }
    }
}
