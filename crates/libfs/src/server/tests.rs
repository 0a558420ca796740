//! A client that sends what no library would.

use pmfs_core::{Allocate, Identity, Rename, SetXattr};
use pmfs_link::channel::{AsClient, Got};

use super::*;
use crate::calls::{self, Call};
use crate::connection::Request;
use crate::file::{Flags, Opened};
use crate::target::Location;

struct Scene {
    server: Arc<Server>,
    fs: Pmfs,
    dir: tempfile::TempDir,
}

impl Scene {
    /// Its clients are shut into `/jail`, and `/secret` lies outside.
    fn new() -> Scene {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let fs = Pmfs::create(dir.path().join("pool"), 32 << 20).unwrap();
        fs.create_dir("/jail").unwrap();
        fs.chown("/jail", Some(1000), None).unwrap();
        fs.write("/secret", b"the secret").unwrap();
        Scene { server: Server::start(&fs, Duration::ZERO).unwrap(), fs, dir }
    }

    fn node(&self, path: &str) -> Node {
        self.fs.open_file(path).unwrap().node()
    }

    fn invitation(&self) -> Invitation {
        let identity = Identity { uid: 1000, gid: 1000, groups: Vec::new() };
        let credentials = Credentials { identity, capabilities: 0 };
        self.server.invite(self.node("/jail"), None, credentials).unwrap()
    }

    fn client(&self) -> RawClient {
        let (invitation, dir) = (self.invitation(), File::open(self.dir.path()).unwrap());
        let session = invitation.accept(Purpose::Session, 0, &[dir.as_raw_fd()]).unwrap();
        let channel = Invitation { key: session.key, ..invitation }.open_channel().unwrap();
        RawClient { channel, _session: session.socket }
    }
}

struct RawClient {
    channel: Channel,
    _session: Socket,
}

impl RawClient {
    /// A thread that panics closes its channel.
    fn exchange(&mut self, head: &[u8], body: &[u8]) -> Got<(Vec<u8>, Vec<u8>)> {
        let patience = &mut AsClient(|| true);
        self.channel.send(head, body.len(), [body], patience)?;
        let mut answer = self.channel.receive(patience)?;
        let (mut head, mut body) = (vec![0; answer.head_len as _], vec![0; answer.body_len as _]);
        answer.read_head(&mut head, patience)?;
        answer.read(&mut body, patience).map(|()| (head, body))
    }

    fn call<C: Call>(&mut self, call: C) -> Result<C::Answer> {
        let (answer, _) = self.exchange(&encode(call, false), b"").unwrap();
        postcard::from_bytes(&answer).unwrap()
    }
}

fn encode(call: impl Call, is_step: bool) -> Vec<u8> {
    let request = (Request::Call { start: None, is_step, room: 5000 }, call.encoded());
    postcard::to_io(&request, Vec::new()).unwrap()
}

/// A call that is well formed, with arguments from the edges of their ranges.
fn any_request(random: &mut fastrand::Rng, files: &[Opened]) -> Vec<u8> {
    const PATHS: [&str; 9] = ["a", "b", "d", "d/a", "../secret", "/../secret", "", ".", "a\0"];
    const NUMBERS: [u64; 8] = [0, 1, 4095, 70_000, 1 << 40, (1 << 63) - 1, 1 << 63, u64::MAX];
    let [path, to] = [(); 2].map(|()| random.choice(PATHS).unwrap().as_bytes());
    let [offset, len, to_offset] = [(); 3].map(|()| random.choice(NUMBERS).unwrap());
    let [file, other] = [(); 2].map(|()| *random.choice(files).unwrap());
    let target =
        if random.bool() { Location::Open(file) } else { Location::Path { path, follow: true } };
    let (mode, flag, is_step) = (random.u32(..), random.bool(), random.u8(..4) == 0);
    let plain = |request: Request| postcard::to_io(&request, Vec::new()).unwrap();
    macro_rules! one_of {
        ($($call:expr,)*) => {{
            let encoders: &[&dyn Fn() -> Vec<u8>] = &[
                &|| plain(Request::Begin { may_wait: flag }),
                &|| plain(Request::Commit),
                &|| plain(Request::Abort),
                $(&|| encode($call, is_step)),*
            ];
            random.choice(encoders).unwrap()()
        }};
    }
    one_of![
        calls::CreateDir { path, mode: mode | 0o700 },
        calls::Mknod { path, mode, device: len },
        calls::Symlink { target: to, path },
        calls::Link { original: target, path: to },
        calls::Move { from: path, to, how: if flag { Rename::Exchange } else { Rename::Replace } },
        calls::RemoveDirAll { path },
        calls::RemoveFile { path },
        calls::List { dir: target, cookie: offset },
        calls::DescribeEntry { dir: file, name: path },
        calls::PutXattr { target, name: b"user.a", how: SetXattr::Any },
        calls::PutXattr { target, name: b"system.posix_acl_access", how: SetXattr::Any },
        calls::SetTimes { target, accessed: None, modified: None },
        calls::Open { path, flags: Flags(mode as i32), mode },
        calls::OpenNode { node: file.node, flags: file.flags },
        calls::Lock { file, is_exclusive: flag, waits: false },
        calls::Release { hold: offset, for_all: flag },
        calls::Read { file: target, offset },
        calls::Write { file: target, offset, appends: flag },
        calls::Replace { path },
        calls::WriteBatch { file, count: len as usize },
        calls::Resize { file: target, size: len },
        calls::Fallocate { file, offset, len, how: Allocate::Punch },
        calls::Fallocate { file, offset, len, how: Allocate::Zero { keep_size: flag } },
        calls::CopyRange { from: file, offset, to: other, to_offset, len },
        calls::SeekData { file, offset },
        calls::SeekHole { file, offset },
        calls::CreateSnapshot { name: path },
    ]
}

#[test]
fn no_request_stops_the_server_or_reaches_outside_the_root() {
    let scene = Scene::new();
    let rounds = std::env::var("PMFS_FUZZ_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
    let forged = Opened { node: scene.node("/secret"), flags: Flags(libc::O_RDWR) };
    let mut accepted = 0;
    for seed in 0..rounds {
        let (mut client, mut random) = (scene.client(), fastrand::Rng::with_seed(seed));
        let mut open =
            |path, flags| client.call(calls::Open { path, flags: Flags(flags), mode: 0o666 });
        let files = [open(b"a", libc::O_RDWR | libc::O_CREAT), open(b"/", 0), Ok(forged)];
        let files: Vec<_> = files.into_iter().flatten().collect();
        for _ in 0..200 {
            let mut head = any_request(&mut random, &files);
            for _ in 0..[0, 0, 1, 3][random.usize(..4)] {
                let at = random.usize(..head.len());
                match random.u8(..3) {
                    0 => head[at] = random.u8(..),
                    1 => head.insert(at, 0xff),
                    _ => head.truncate(at + 1),
                }
            }
            let mut body = vec![0; [0, 16, 44, 9000][random.usize(..4)]];
            random.fill(&mut body);
            let answer = client.exchange(&head, &body);
            let (answer, bytes) =
                answer.unwrap_or_else(|_| panic!("seed {seed}: {head:?} was fatal"));
            assert!(!bytes.starts_with(b"the secret"), "seed {seed}: {head:?}");
            accepted += u64::from(answer[0] == 0);
        }
        drop(client);
        for entry in scene.fs.read_dir("/jail").unwrap().map(|entry| entry.unwrap().path()) {
            scene.fs.remove_file(&entry).or_else(|_| scene.fs.remove_dir_all(&entry)).unwrap();
        }
    }
    assert!(accepted > rounds * 10, "only {accepted} requests got past the checks");
    assert_eq!(scene.fs.read("/secret").unwrap(), b"the secret");
    assert_eq!(scene.fs.read_dir("/").unwrap().count(), 2);
    scene.server.stop();
    assert_eq!(scene.fs.scrub().unwrap().damaged.len(), 0);
}

#[test]
fn a_message_past_the_limits_ends_only_its_channel() {
    let scene = Scene::new();
    let (mut rude, mut polite) = (scene.client(), scene.client());
    assert!(rude.exchange(&vec![0; limits::MAX_HEAD + 1], b"").is_err());
    assert_eq!(polite.call(calls::Exists { path: b"/" }), Ok(true));
}

#[test]
fn an_invitation_admits_once_and_a_guessed_key_never() {
    let scene = Scene::new();
    let (invitation, dir) = (scene.invitation(), File::open(scene.dir.path()).unwrap());
    let accept =
        |invitation: Invitation| invitation.accept(Purpose::Session, 0, &[dir.as_raw_fd()]);
    assert!(accept(Invitation { key: [1, 2], ..invitation }).is_err());
    assert!(invitation.open_channel().is_err());
    assert!(accept(invitation).is_ok());
    assert!(accept(invitation).is_err());
}

#[test]
fn open_files_are_limited_and_come_back() {
    let scene = Scene::new();
    let mut client = scene.client();
    let open = calls::Open { path: b"a", flags: Flags(libc::O_RDWR | libc::O_CREAT), mode: 0o600 };
    (0..limits::MAX_OPEN_FILES).for_each(|_| _ = client.call(open).unwrap());
    assert_eq!(client.call(open).err(), Some(Errno(libc::EMFILE)));

    let node = scene.node("/jail/a");
    scene.fs.remove_file("/jail/a").unwrap();
    let is_gone = || pmfs_core::Files::stat(scene.fs.core(), node).is_err();
    assert!(!is_gone());
    drop(client);
    assert!((0..6000).map(|_| thread::sleep(Duration::from_millis(10))).any(|()| is_gone()));
}
