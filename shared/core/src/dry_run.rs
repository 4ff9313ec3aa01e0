//! Who has asked for a dry run, which decides what may still be written.

/// Whether an invocation may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DryRun {
    /// It may.
    Off,
    /// The stack has `DryRun=true`, or the cluster `dryRun: true`, as a trial or as a pause.
    Stack,
    /// An operator is only looking, with `check` or a payload's `dryRun`.
    Payload,
}

/// What a step would do, as far as a dry run cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It writes nothing, so a dry run takes it too.
    Reads,
    /// It takes back marks of ours from a machine that is running.
    LiftsMarks,
    /// Anything else.
    Acts,
}

impl DryRun {
    /// What holds in a cluster whose settings do, or don't, ask for a dry run. They end none.
    pub fn in_cluster(self, is_dry: bool) -> Self {
        match self {
            Self::Off if is_dry => Self::Stack,
            _ => self,
        }
    }

    /// Whether a step with this effect is taken. A paused stack still lifts its marks, since a
    /// machine that it had fenced would otherwise run with the out-of-service taint.
    pub fn permits(self, effect: Effect) -> bool {
        match self {
            Self::Off => true,
            Self::Stack => matches!(effect, Effect::Reads | Effect::LiftsMarks),
            Self::Payload => effect == Effect::Reads,
        }
    }
}
