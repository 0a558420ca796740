//! What the manual pages add to `--help`: examples and cross-references.

/// The page, the purpose, and the lines to type. Every page needs one.
#[rustfmt::skip]
pub const EXAMPLES: &[(&str, &str, &str)] = &[
    ("pmfs", "Make a pool, mount it, and look at it",
        "pmfs mkfs -L fast /dev/dax0.0\nmount -t pmfs /dev/dax0.0 /mnt\npmfs info /mnt"),
    ("pmfs-mkfs", "Format a dax device, and give the pool a label",
        "pmfs mkfs -L fast /dev/dax0.0"),
    ("pmfs-mkfs", "Make a pool that survives the loss of either device",
        "pmfs mkfs --data mirror /dev/dax0.0 /dev/dax1.0"),
    ("pmfs-mkfs", "Make a pool in RAM, to try pmfs out",
        "pmfs mkfs --size 4G /dev/shm/pool"),
    ("pmfs-run", "See how many of a program's calls go round the kernel",
        "pmfs run --stats -- dd if=/dev/zero of=/mnt/log bs=4k count=1000"),
    ("pmfs-run", "Find the library, for LD_PRELOAD in a service",
        "pmfs run --print-library"),
    ("pmfs-info", "Describe a mounted pool",
        "pmfs info /mnt"),
    ("pmfs-info", "Act if a pool needs attention",
        "pmfs info --check /mnt || logger -p daemon.crit check /mnt"),
    ("pmfs-info", "Write metrics for the node exporter's textfile collector",
        "pmfs info --prometheus /mnt >pmfs.new && mv pmfs.new pmfs.prom"),
    ("pmfs-fsck", "Check a pool, and change nothing",
        "pmfs fsck -n /dev/dax0.0"),
    ("pmfs-fsck", "Repair it",
        "pmfs fsck -y /dev/dax0.0"),
    ("pmfs-scrub", "Verify and repair a pool that is in use",
        "pmfs scrub /mnt"),
    ("pmfs-scrub", "Do so every week",
        "systemctl enable --now pmfs-scrub@$(systemd-escape -p /mnt).timer"),
    ("pmfs-defrag", "Gather the free space into whole regions",
        "pmfs defrag /mnt"),
    ("pmfs-defrag", "Make a database's files fit for huge pages",
        "pmfs defrag /mnt /mnt/db"),
    ("pmfs-snapshot-create", "Take a snapshot, and later get a file back from it",
        "pmfs snapshot create /mnt monday\ncp -a /mnt/.snapshots/monday/notes /mnt/"),
    ("pmfs-snapshot-list", "See what deleting each snapshot would free",
        "pmfs snapshot list /mnt"),
    ("pmfs-snapshot-delete", "See what deleting two snapshots would free, and delete them",
        "pmfs snapshot delete -n /mnt monday tuesday\npmfs snapshot delete /mnt monday tuesday"),
    ("pmfs-snapshot-diff", "List what has changed since a snapshot",
        "pmfs snapshot diff /mnt monday"),
    ("pmfs-snapshot-diff", "Compare two snapshots",
        "pmfs snapshot diff /mnt monday tuesday"),
    ("pmfs-snapshot-restore", "Put one directory back as it was, while the pool is in use",
        "pmfs snapshot restore /mnt monday /mnt/www"),
    ("pmfs-snapshot-allow", "Let the group postgres take snapshots",
        "pmfs snapshot allow /mnt postgres"),
    ("pmfs-snapshot-rollback", "Discard every change since a snapshot",
        "umount /mnt\npmfs snapshot rollback /dev/dax0.0 monday"),
    ("pmfs-send", "Copy a snapshot to another machine",
        "pmfs send /mnt monday | ssh spare pmfs receive /backup"),
    ("pmfs-send", "Then send only what has changed",
        "pmfs send /mnt tuesday --base monday | ssh spare pmfs receive /backup"),
    ("pmfs-receive", "Receive a stream that was kept in a file",
        "pmfs receive /backup <monday.stream"),
    ("pmfs-receive", "Go on with a transfer that was interrupted",
        "token=$(pmfs receive --token /backup)\npmfs send /mnt monday --resume $token | pmfs receive /backup"),
    ("pmfs-quota-set", "Limit a tree on a mount",
        "pmfs quota set /mnt/db 20G --files 100000"),
    ("pmfs-quota-set", "Limit one in a pool that is not mounted",
        "pmfs quota set /dev/dax0.0 /db 20G"),
    ("pmfs-quota-list", "See each limit, and how much of it is used",
        "pmfs quota list /mnt"),
    ("pmfs-quota-remove", "Lift a limit",
        "pmfs quota remove /mnt/db"),
    ("pmfs-grow", "Lengthen the file of a mounted pool",
        "pmfs grow /mnt --size +2G"),
    ("pmfs-grow", "Add a device",
        "pmfs grow /mnt --add /dev/dax1.0"),
    ("pmfs-replace", "Move off a failing device while the pool is in use",
        "pmfs replace /mnt /dev/dax0.0 /dev/dax2.0"),
    ("pmfs-replace", "Rebuild the lost second member of a mirror",
        "pmfs-fuse /dev/dax0.0 /mnt -o degraded\npmfs replace /mnt 2 /dev/dax2.0"),
    ("pmfs-remirror", "Spread a mirror that was made on one device over two",
        "pmfs grow /mnt --add /dev/dax1.0\npmfs remirror /mnt"),
    ("pmfs-restart", "Have a mount served by the pmfs-fuse that was just installed",
        "pmfs restart /mnt"),
    ("pmfs-ls", "List a directory of a pool that is not mounted",
        "pmfs ls -l /dev/dax0.0 /etc"),
    ("pmfs-ls", "List a directory of a mount for a script",
        "pmfs ls --json /mnt/etc"),
    ("pmfs-cat", "Print a file as a snapshot has it",
        "pmfs cat /dev/dax0.0 /.snapshots/monday/etc/hostname"),
    ("pmfs-import", "Copy a directory into a pool that is not mounted",
        "pmfs import /dev/dax0.0 /srv/site --into /www"),
    ("pmfs-import", "Unpack an archive in a directory of a mount",
        "pmfs import /mnt/www site.tar.gz"),
    ("pmfs-export", "Archive a snapshot of a pool that is in use",
        "pmfs export /mnt backup.tar.zst --from /.snapshots/monday"),
    ("pmfs-export", "Copy a pool's files to another machine",
        "pmfs export /dev/dax0.0 - | ssh spare pmfs import /dev/dax0.0 -"),
    ("pmfs-completions", "Install the completions for bash",
        "pmfs completions bash >/etc/bash_completion.d/pmfs"),
    ("pmfs-manual", "Install these pages for yourself",
        "pmfs manual ~/.local/share/man"),
    ("pmfs-fuse", "Mount a dax device, unless it would not survive a power cut",
        "pmfs-fuse /dev/dax0.0 /mnt -o require_durable"),
    ("pmfs-fuse", "Make a pool in RAM, mount it and unmount it, as any user",
        "pmfs-fuse /dev/shm/pool ~/mnt --create 1G\nfusermount3 -u ~/mnt"),
    ("mount.pmfs", "Mount a pool",
        "mount -t pmfs /dev/dax0.0 /mnt"),
    ("mount.pmfs", "Mount it at every boot, with this line in /etc/fstab",
        "/dev/dax0.0  /mnt  pmfs  require_durable,nofail  0 0"),
    ("mkfs.pmfs", "Format a dax device",
        "mkfs -t pmfs -L fast /dev/dax0.0"),
    ("fsck.pmfs", "Check a pool, and change nothing",
        "fsck.pmfs -n /dev/dax0.0"),
];

/// Each page of a line refers to the others. Every page also refers to those above it.
pub const RELATED: &[&str] = &[
    "pmfs(1) pmfs-fuse(1) mount.pmfs(8) mkfs.pmfs(8) fsck.pmfs(8)",
    "pmfs-mkfs(1) mkfs.pmfs(8) pmfs-fuse(1) pmfs-grow(1) ndctl(1)",
    "pmfs-fuse(1) mount.pmfs(8) mount(8) fstab(5) fusermount3(1)",
    "pmfs-fuse(1) pmfs-restart(1) pmfs-info(1)",
    "pmfs-run(1) pmfs-fuse(1) ld.so(8)",
    "pmfs-info(1) pmfs-scrub(1) pmfs-fsck(1) pmfs-replace(1)",
    "pmfs-fsck(1) fsck.pmfs(8) fsck(8)",
    "pmfs-info(1) pmfs-defrag(1)",
    "pmfs-grow(1) pmfs-replace(1) pmfs-remirror(1)",
    "pmfs-snapshot-create(1) pmfs-snapshot-list(1) pmfs-snapshot-delete(1) pmfs-snapshot-allow(1)",
    "pmfs-snapshot-diff(1) pmfs-snapshot-restore(1) pmfs-snapshot-rollback(1)",
    "pmfs-snapshot(1) pmfs-send(1) pmfs-receive(1) pmfs-export(1)",
    "pmfs-quota-set(1) pmfs-quota-list(1) pmfs-quota-remove(1)",
    "pmfs-quota(1) pmfs-info(1)",
    "pmfs-ls(1) pmfs-cat(1) pmfs-import(1) pmfs-export(1)",
    "pmfs-import(1) pmfs-export(1) tar(1)",
    "pmfs-completions(1) pmfs-manual(1)",
];

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::commands::Pmfs;

    #[test]
    fn every_command_in_an_example_is_a_valid_one() {
        let commands = EXAMPLES
            .iter()
            .flat_map(|(.., lines)| lines.split(['\n', '|', '&', '<', '>', '(', ')']));
        let mut checked = 0;
        for command in commands {
            let words: Vec<_> = command.split_whitespace().collect();
            let (parser, words) = match words[..] {
                ["pmfs", ..] => (Pmfs::command(), &words[..]),
                ["ssh", _, "pmfs", ..] => (Pmfs::command(), &words[2..]),
                ["pmfs-fuse", ..] => (pmfs_fuse::command(), &words[..]),
                _ => continue,
            };
            if let Err(error) = parser.try_get_matches_from(words) {
                panic!("{command}: {error}");
            }
            checked += 1;
        }
        assert!(checked >= Pmfs::command().get_subcommands().count());
    }
}
