//! The process's budget of sockets to API servers.
//!
//! Lambda allows 1,024 open files, and each cluster keeps its connections for later calls. So every
//! socket takes a permit, and when none is left the cluster that was used longest ago loses its
//! connections.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

/// Enough for 32 clusters with 16 calls each, and 128 slow ones. The rest of the files are for AWS.
const MAX_SOCKETS: usize = 640;
/// A dropped pool's sockets are closed by their own tasks, which need a moment to run.
const CLOSING_TIME: Duration = Duration::from_millis(2);

static PERMITS: Semaphore = Semaphore::const_new(MAX_SOCKETS);
static POOLS: Mutex<Vec<Weak<dyn Closable>>> = Mutex::new(Vec::new());

/// One cluster's HTTP client, which is made again if its connections have been closed.
pub struct Pool<C> {
    make: Box<dyn Fn() -> C + Send + Sync>,
    /// With the time of its last use.
    open: Mutex<Option<(C, Instant)>>,
}

impl<C: Clone + Send + 'static> Pool<C> {
    pub fn new(make: impl Fn() -> C + Send + Sync + 'static) -> Arc<Self> {
        let pool = Arc::new(Self {
            make: Box::new(make),
            open: Mutex::default(),
        });
        let mut pools = lock(&POOLS);
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::<Self>::downgrade(&pool));
        pool
    }

    pub fn client(&self) -> C {
        let mut open = lock(&self.open);
        let client = open.take().map_or_else(&self.make, |(client, _)| client);
        *open = Some((client.clone(), Instant::now()));
        client
    }
}

trait Closable: Send + Sync {
    /// `None` if the pool is closed.
    fn last_used(&self) -> Option<Instant>;
    /// A call that is under way has its own copy of the client, and so is not disturbed.
    fn close(&self);
}

impl<C: Send> Closable for Pool<C> {
    fn last_used(&self) -> Option<Instant> {
        lock(&self.open).as_ref().map(|(_, used)| *used)
    }

    fn close(&self) {
        lock(&self.open).take();
    }
}

/// Waits until one more socket may be opened.
pub async fn permit() -> SemaphorePermit<'static> {
    loop {
        if PERMITS.available_permits() == 0 {
            close_least_recently_used();
        }
        if let Ok(Ok(permit)) = timeout(CLOSING_TIME, PERMITS.acquire()).await {
            return permit;
        }
    }
}

fn close_least_recently_used() {
    let pools = lock(&POOLS);
    let open = pools
        .iter()
        .filter_map(Weak::upgrade)
        .filter(|pool| pool.last_used().is_some());
    if let Some(pool) = open.min_by_key(|pool| pool.last_used()) {
        pool.close();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A socket that returns its permit when it is closed.
pub struct Socket {
    pub stream: TcpStream,
    pub _permit: SemaphorePermit<'static>,
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        self.stream.connected()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(task, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
