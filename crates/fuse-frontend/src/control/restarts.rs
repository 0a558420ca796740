//! A restart, between the request for it and the thread that makes it.

use parking_lot::Mutex;

use super::protocol::ServerStatus;

pub struct Restarts {
    status: Mutex<ServerStatus>,
    begin: Box<dyn Fn() + Send + Sync>,
}

impl ServerStatus {
    pub(super) fn of_this_process() -> Self {
        Self { pid: std::process::id(), restarts: 0, is_restarting: false, failure: None }
    }
}

impl Restarts {
    /// `failure` is why the last one that was asked for did not happen. `begin` must not wait.
    pub fn new(
        restarts: u64,
        failure: Option<String>,
        begin: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let status = ServerStatus { restarts, failure, ..ServerStatus::of_this_process() };
        Self { status: status.into(), begin: Box::new(begin) }
    }

    pub(super) fn status(&self) -> ServerStatus {
        self.status.lock().clone()
    }

    /// A second request joins the first.
    pub(super) fn request(&self) {
        let mut status = self.status.lock();
        if !std::mem::replace(&mut status.is_restarting, true) {
            status.failure = None;
            (self.begin)();
        }
    }

    /// This server carries on.
    pub fn fail(&self, reason: String) {
        let mut status = self.status.lock();
        status.is_restarting = false;
        status.failure = Some(reason);
    }
}
