//! import, export, ls and cat on a mount.

use crate::mounted::with_mount;
use crate::scratch::{NOBODY, noise};
use crate::tree::{ACL, assert_same, plant};

#[test]
fn a_tree_goes_into_a_mount_and_comes_out_as_it_was() {
    with_mount("", |scratch| {
        plant(scratch);
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(scratch.path("mnt"), "system.posix_acl_default", ACL, flags).unwrap();
        scratch.ok("pmfs import mnt tree --into a/b; pmfs export mnt/a/b out
                    pmfs snapshot create mnt s
                    pmfs export mnt/a - --from /.snapshots/s/a/b | pmfs import mnt/a - --into c
                    pmfs import mnt/a/c tree");
        for copy in ["mnt/a/b", "out", "mnt/a/c"] {
            assert_same(&scratch.path("tree"), &scratch.path(copy));
        }
    });
}

#[test]
fn ls_and_cat_start_at_the_target_and_stay_in_the_pool() {
    with_mount("", |scratch| {
        scratch.ok("mkdir mnt/d; echo top >mnt/f; echo below >mnt/d/f; echo host >f; mkfifo mnt/p
                    ln -s /f mnt/d/absolute; ln -s ../../f mnt/d/up; ln -s $PWD/f mnt/out");
        assert_eq!(scratch.ok("pmfs ls mnt/d").out, "absolute\nf\nup\n");
        assert_eq!(scratch.ok("pmfs ls mnt/d /").out, "d\nf\nout\np\n");
        scratch.ok("pmfs ls -l mnt d").says("up -> ../../f\n");
        assert_eq!(scratch.ok("pmfs cat mnt/d f /f absolute up").out, "below\ntop\ntop\ntop\n");
        scratch.exits(1, "pmfs cat mnt out").says("No such file");
        scratch.exits(1, "pmfs cat mnt p").says("not a regular file");
        scratch.exits(1, "pmfs ls --wait 0 pool").says("give the mount point");
        scratch.exits(1, "pmfs ls .").says("is not where a pmfs pool is mounted");
        let bound = "mount --bind mnt/d bound && pmfs cat bound /f up";
        let printed = scratch.ok(&format!("mkdir bound; unshare -m sh -c '{bound}'"));
        assert_eq!(printed.out, "below\nbelow\n");
    });
}

#[test]
fn an_ordinary_user_gets_only_what_the_kernel_allows() {
    with_mount("", |scratch| {
        scratch.ok("mkdir -m 700 mnt/closed; echo secret | tee mnt/closed/file >mnt/private
                    chmod 600 mnt/private; echo public >mnt/public; install -do nobody mnt/home
                    mkdir in; echo new >in/public; chmod 4755 in/public");
        for command in ["cat mnt private", "ls mnt closed", "import mnt in"] {
            scratch.exits_as_nobody(1, &format!("pmfs {command}")).says("Permission denied");
        }
        scratch.exits_as_nobody(1, "pmfs export mnt out.tar").says("private: Permission denied");
        assert_eq!(scratch.ok("tar -xOf out.tar").out, "public\n");

        scratch.exits_as_nobody(0, "pmfs import mnt/home in");
        assert_eq!(scratch.ok("stat -c '%a %u' mnt/home/public").out, format!("755 {NOBODY}\n"));
    });
}

#[test]
fn import_merges_into_a_mount_and_follows_no_link() {
    with_mount("", |scratch| {
        scratch.ok("mkdir -p mnt/{d,empty,full/x} in/{d,e} elsewhere; ln -s $PWD/elsewhere mnt/e
                    echo old >mnt/d/both; ln mnt/d/both mnt/d/link
                    echo new | tee in/{d/both,e/own,empty,full}");
        scratch.exits(1, "pmfs import mnt in").says("full: Directory not empty");
        assert_eq!(scratch.ok("cat mnt/{d/both,d/link,e/own,empty}").out, "new\nold\nnew\nnew\n");

        // The archive lists no parents, and its second d/both is a link to the first.
        scratch.ok("tar -C in -cf in.tar d/both d/both e/own; mkdir mnt/two; ln -s $PWD/elsewhere mnt/two/e");
        scratch.exits(1, "pmfs import mnt/two in.tar").says("e/own: Not a directory");
        assert_eq!(scratch.ok("ls -A mnt/two/d; ls -A elsewhere").out, "both\n");
        assert_eq!(scratch.ok("find mnt -name '.pmfs-*'").out, "");

        scratch.exits(1, "mkdir -p named/.snapshots; pmfs import mnt named").says("--into");
    });
}

#[test]
fn the_later_of_two_entries_for_a_directory_wins() {
    with_mount("", |scratch| {
        scratch.ok("mkdir -m 700 d; tar cf in.tar d; chmod 751 d; tar rf in.tar d");
        assert_eq!(scratch.ok("pmfs import mnt in.tar >/dev/null; stat -c %a mnt/d").out, "751\n");
    });
}

#[test]
fn a_full_mount_stops_the_import_and_keeps_the_old_file_whole() {
    with_mount("", |scratch| {
        scratch.ok("mkdir in; echo old >mnt/file");
        std::fs::write(scratch.path("in/file"), noise(1 << 20, 1).repeat(70)).unwrap();
        scratch.exits(1, "pmfs import mnt in").says("No space left");
        assert_eq!(scratch.ok("ls -A mnt; cat mnt/file").out, "file\nold\n");
    });
}

#[test]
fn a_copy_holds_neither_itself_nor_the_pool_nor_another_mount() {
    with_mount("", |scratch| {
        scratch.ok("mkdir mnt/other; touch mnt/file");
        scratch.ok("pmfs export mnt mnt/out.tar").says("out.tar: left out: it is the copy");
        scratch.ok("pmfs export mnt mnt/out").says("out: left out: it is the copy");
        scratch.ok("pmfs import mnt . --into in").says("the pool itself").says("the copy itself");
        scratch
            .ok("unshare -m sh -c 'mount -t tmpfs none mnt/other && pmfs export mnt out'")
            .says("other: left out: another file system");
    });
}

#[test]
fn an_archive_of_a_mount_goes_without_a_damaged_file() {
    with_mount("", |scratch| {
        std::fs::write(scratch.path("mnt/bad"), noise(8192, 1)).unwrap();
        scratch.ok("echo fine >mnt/good; dd if=mnt/bad iflag=nocache count=0");
        scratch.damage(&noise(8192, 1));
        scratch.exits(1, "pmfs export mnt out.tar").says("bad: Input/output error");
        assert_eq!(scratch.ok("rm mnt/bad; tar -xOf out.tar").out, "fine\n");
    });
}
