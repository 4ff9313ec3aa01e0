//! Whether an instance's tags show that it belongs to a cluster.

use aws_sdk_ec2::types::Tag;

/// Users can't write this tag, but EKS writes it on whichever instance a Node names.
const EKS_TAG: &str = "aws:eks:cluster-name";
/// Managed node groups set the first at launch. Karpenter and EKS Auto Mode set the second.
const LAUNCHER_TAGS: [&str; 2] = ["eks:cluster-name", "eks:eks-cluster-name"];

/// A self-managed cluster may share its name with an EKS cluster, so EKS's tag tells them apart.
pub fn belongs_to(name: &str, is_eks: bool, tags: &[Tag]) -> bool {
    let tag = |key: &str| tags.iter().find(|tag| tag.key() == Some(key));
    let (by_eks, by_launcher) = (tag(EKS_TAG), LAUNCHER_TAGS.map(tag));
    let mut named = by_launcher.into_iter().chain([by_eks]).flatten();
    let was_launched_for_it = tag(&format!("kubernetes.io/cluster/{name}")).is_some()
        || (is_eks && by_launcher.iter().any(Option::is_some));
    was_launched_for_it && by_eks.is_some() == is_eks && named.all(|tag| tag.value() == Some(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launchers_tag_must_name_the_cluster_and_no_tag_may_name_another() {
        const EKS: (&str, &str) = (EKS_TAG, "prod");
        const OWNED: (&str, &str) = ("kubernetes.io/cluster/prod", "owned");
        // The tags, and whether they do for an EKS cluster and for a self-managed one.
        let cases: [(&[_], _); 10] = [
            (&[], [false, false]),
            (&[EKS], [false, false]),
            (&[OWNED], [false, true]),
            (&[EKS, OWNED], [true, false]),
            (&[EKS, ("eks:cluster-name", "prod")], [true, false]),
            (&[EKS, ("eks:eks-cluster-name", "prod")], [true, false]),
            (&[("eks:cluster-name", "prod")], [false, false]),
            (
                &[EKS, ("kubernetes.io/cluster/dev", "owned")],
                [false, false],
            ),
            (&[EKS, OWNED, ("eks:cluster-name", "dev")], [false, false]),
            (&[(EKS_TAG, "dev"), OWNED], [false, false]),
        ];
        for (pairs, expected) in cases {
            let tag = |(key, value): &(&str, &str)| Tag::builder().key(*key).value(*value).build();
            let tags: Vec<_> = pairs.iter().map(tag).collect();
            let found = [true, false].map(|is_eks| belongs_to("prod", is_eks, &tags));
            assert_eq!(found, expected, "{pairs:?}");
        }
    }
}
