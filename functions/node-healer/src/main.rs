//! The node-healer function.

// Its futures nest deeper than the compiler expects.
#![recursion_limit = "256"]

use steward_access::lambda;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), lambda::Error> {
    lambda::serve(node_healer::Healer::default()).await
}
