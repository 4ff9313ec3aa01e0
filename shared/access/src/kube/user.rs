//! Whom a cluster takes a credential for.

/// A user, as the cluster's authenticator gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    /// Includes the groups that Kubernetes adds.
    pub groups: Vec<String>,
}

impl User {
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|it| it == group)
    }

    /// A ServiceAccount's groups are fixed, so it can't be added to a function's group.
    pub fn is_service_account(&self) -> bool {
        self.name.starts_with("system:serviceaccount:")
    }

    /// The name and groups, for finding a mistyped group. The quotes reveal a stray space.
    pub fn describe(&self) -> String {
        let groups = self
            .groups
            .iter()
            .filter(|it| *it != "system:authenticated");
        match &groups.map(|it| format!("{it:?}")).collect::<Vec<_>>()[..] {
            [] => format!("{} in no group", self.name),
            [only] => format!("{} in the group {only}", self.name),
            several => format!("{} in the groups {}", self.name, several.join(", ")),
        }
    }
}
