//! Label selectors and node selectors, matched as Kubernetes matches them.

use std::collections::BTreeMap;
use std::rc::Rc;

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

/// An object's labels.
pub type Labels = BTreeMap<String, String>;

pub(crate) trait Labelled {
    fn label(&self, key: &str) -> Option<&str>;
}

impl Labelled for Labels {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }
}

/// Labels whose strings are shared between objects, sorted by key.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LabelSet(pub Box<[(Rc<str>, Rc<str>)]>);

impl Labelled for LabelSet {
    fn label(&self, key: &str) -> Option<&str> {
        let found = self.0.binary_search_by(|(each, _)| (**each).cmp(key));
        found.ok().map(|at| &*self.0[at].1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

impl Requirement {
    pub fn new(key: &str, operator: Operator, values: &[&str]) -> Self {
        Self {
            key: key.into(),
            operator,
            values: values.iter().map(|&value| value.into()).collect(),
        }
    }

    pub fn parse(key: &str, operator: &str, values: Option<&[String]>) -> Self {
        let operator = match operator {
            "In" => Operator::In,
            "NotIn" => Operator::NotIn,
            "Exists" => Operator::Exists,
            "DoesNotExist" => Operator::DoesNotExist,
            "Gt" => Operator::Gt,
            "Lt" => Operator::Lt,
            _ => Operator::Unknown,
        };
        Self {
            values: values.unwrap_or_default().to_vec(),
            ..Self::new(key, operator, &[])
        }
    }

    pub fn matches(&self, labels: &impl Labelled) -> bool {
        self.allows(labels.label(&self.key))
    }

    fn allows(&self, value: Option<&str>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let numbers = || match &self.values[..] {
            [bound] => Some((value?.parse::<i64>().ok()?, bound.parse::<i64>().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
            Operator::Unknown => false,
        }
    }
}

/// Requirements that must all hold. A selector with none matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LabelSelector(pub Vec<Requirement>);

impl LabelSelector {
    pub fn equal_to(labels: &Labels) -> Self {
        let equal =
            |(key, value): (&String, &String)| Requirement::new(key, Operator::In, &[value]);
        Self(labels.iter().map(equal).collect())
    }

    pub fn matches(&self, labels: &impl Labelled) -> bool {
        self.0.iter().all(|each| each.matches(labels))
    }

    /// The requirements that list their values, by which an index can find what may match.
    pub fn listed(&self) -> impl Iterator<Item = &Requirement> {
        self.0.iter().filter(|each| each.operator == Operator::In)
    }
}

impl From<&meta::LabelSelector> for LabelSelector {
    fn from(selector: &meta::LabelSelector) -> Self {
        let labels = selector.match_labels.as_ref();
        let mut all = labels.map(Self::equal_to).unwrap_or_default();
        let expressions = selector.match_expressions.iter().flatten();
        all.0.extend(
            expressions.map(|it| Requirement::parse(&it.key, &it.operator, it.values.as_deref())),
        );
        all
    }
}

/// Requirements that must all hold. A term with none matches no Node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeTerm {
    pub labels: Vec<Requirement>,
    /// On `metadata.name`, the only field that Kubernetes allows.
    pub fields: Vec<Requirement>,
}

impl NodeTerm {
    pub fn on_labels(labels: Vec<Requirement>) -> Self {
        let fields = Vec::new();
        Self { labels, fields }
    }

    pub fn admits(&self, name: &str, labels: &impl Labelled) -> bool {
        !(self.labels.is_empty() && self.fields.is_empty())
            && self.labels.iter().all(|each| each.matches(labels))
            && self.fields.iter().all(|each| each.allows(Some(name)))
    }
}

/// Terms, of which one must hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeSelector(pub Vec<NodeTerm>);

impl NodeSelector {
    pub fn admits(&self, name: &str, labels: &impl Labelled) -> bool {
        self.0.iter().any(|term| term.admits(name, labels))
    }
}

impl From<&api::NodeSelector> for NodeSelector {
    fn from(selector: &api::NodeSelector) -> Self {
        let parse = |list: &Option<Vec<api::NodeSelectorRequirement>>| {
            let list = list.iter().flatten();
            list.map(|it| Requirement::parse(&it.key, &it.operator, it.values.as_deref()))
                .collect()
        };
        let terms = selector.node_selector_terms.iter().map(|term| NodeTerm {
            labels: parse(&term.match_expressions),
            fields: parse(&term.match_fields),
        });
        Self(terms.collect())
    }
}
