#include "test.h"
#include <dirent.h>
#include <sys/xattr.h>

TEST(names_are_made_moved_and_removed) {
    put(pool, "/a", "A");
    OK(pmfs_mkdir_all(pool, "/d/e"));
    OK(pmfs_link(pool, "/a", "/d/linked"));
    OK(pmfs_copy(pool, "/a", "/copy"));
    put(pool, "/a", "B");
    FAILS(EEXIST, pmfs_rename2(pool, "/a", "/copy", RENAME_NOREPLACE));
    SAYS("/a to /copy: File exists");
    FAILS(EINVAL, pmfs_rename2(pool, "/a", "/copy", RENAME_NOREPLACE | RENAME_EXCHANGE));
    OK(pmfs_rename2(pool, "/a", "/copy", RENAME_EXCHANGE));
    OK(pmfs_rename(pool, "/a", "/d/e/a"));
    CHECK(holds(pool, "/d/e/a", "A") && holds(pool, "/d/linked", "B") && !exists(pool, "/a"));
    FAILS(ENOTEMPTY, pmfs_rmdir(pool, "/d/e"));
    OK(pmfs_unlink(pool, "/d/e/a"));
    OK(pmfs_rmdir(pool, "/d/e"));
    OK(pmfs_rmdir_all(pool, "/d"));
    CHECK(!exists(pool, "/d"));
}

TEST(links_are_read_within_the_buffer) {
    char exact[sizeof "/target"], short_by_one[sizeof "/target" - 1], tiny[3];
    put(pool, "/target", "");
    OK(pmfs_symlink(pool, "target", "/link"));
    CHECK(pmfs_readlink(pool, "/link", tiny, sizeof tiny) == 3 && !memcmp(tiny, "tar", 3));
    OK(pmfs_realpath(pool, "./link", exact, sizeof exact));
    CHECK(strcmp(exact, "/target") == 0);
    FAILS(ERANGE, pmfs_realpath(pool, "/link", short_by_one, sizeof short_by_one));
}

TEST(a_listing_has_every_name_with_its_type) {
    char longest[NAME_MAX + 1] = {0};
    memset(longest, 0xff, NAME_MAX);
    put(pool, longest, "");
    OK(pmfs_mkdir(pool, "dir", 0700));
    OK(pmfs_symlink(pool, "dir", "link"));
    OK(pmfs_mknod(pool, "fifo", S_IFIFO | 0600, 0));

    int count = 0;
    pmfs_dirent entry;
    pmfs_dir *dir = pmfs_opendir(pool, "/");
    for (; pmfs_readdir(dir, &entry) == 1; count++) {
        struct stat status;
        OK(pmfs_lstat(pool, entry.d_name, &status));
        CHECK(entry.d_ino == status.st_ino && entry.d_type == IFTODT(status.st_mode));
    }
    CHECK(count == 4 && pmfs_readdir(dir, &entry) == 0);
    OK(pmfs_closedir(dir));
    GIVES_NULL(ENOTDIR, pmfs_opendir(pool, longest));
}

TEST(attributes_go_to_the_file_or_to_its_link) {
    struct stat status;
    pmfs_file *file = create(pool, "/a");
    CHECK(pmfs_write(file, "abc", 3) == 3);
    OK(pmfs_symlink(pool, "a", "/link"));
    OK(pmfs_chmod(pool, "/link", 0640));
    OK(pmfs_chown(pool, "/link", 1, 2));
    OK(pmfs_fchown(file, -1, 3));
    OK(pmfs_lchown(pool, "/link", 4, 5));
    OK(pmfs_utimens(pool, "/link", (struct timespec[]){{-2, 7}, {20, 8}}));
    OK(pmfs_futimens(file, (struct timespec[]){{0, UTIME_OMIT}, {30, 9}}));
    OK(pmfs_lutimens(pool, "/link", (struct timespec[]){{0, UTIME_NOW}, {40, 0}}));
    FAILS(EINVAL, pmfs_futimens(file, (struct timespec[]){{0, -1}, {0, 0}}));

    OK(pmfs_stat(pool, "/link", &status));
    CHECK(status.st_mode == (S_IFREG | 0640) && status.st_uid == 1 && status.st_gid == 3);
    CHECK(status.st_size == 3 && status.st_nlink == 1 && status.st_blksize == PAGE);
    CHECK(status.st_atim.tv_sec == -2 && status.st_atim.tv_nsec == 7);
    CHECK(status.st_mtim.tv_sec == 30 && status.st_mtim.tv_nsec == 9);
    OK(pmfs_lstat(pool, "/link", &status));
    CHECK(S_ISLNK(status.st_mode) && status.st_uid == 4 && status.st_mtim.tv_sec == 40);
    CHECK(labs(status.st_atim.tv_sec - status.st_ctim.tv_sec) < 60);

    OK(pmfs_fchmod(file, 0400));
    OK(pmfs_futimens(file, (struct timespec[]){{INT64_MIN, 0}, {INT64_MAX, 999999999}}));
    OK(pmfs_fstat(file, &status));
    CHECK(status.st_mode == (S_IFREG | 0400) && status.st_atime < 0 && status.st_mtime > 0);
    OK(pmfs_close(file));
}

TEST(extended_attributes_tell_their_size) {
    char value[4], names[sizeof "user.a"];
    pmfs_file *file = create(pool, "/a");
    FAILS(ENODATA, pmfs_setxattr(pool, "/a", "user.a", "old", 3, XATTR_REPLACE));
    OK(pmfs_setxattr(pool, "/a", "user.a", "old", 3, XATTR_CREATE));
    OK(pmfs_fsetxattr(file, "user.a", "four", 4, 0));
    CHECK(pmfs_getxattr(pool, "/a", "user.a", value, 0) == 4);
    FAILS(ERANGE, pmfs_getxattr(pool, "/a", "user.a", value, 3));
    CHECK(pmfs_fgetxattr(file, "user.a", value, 4) == 4 && !memcmp(value, "four", 4));
    CHECK(pmfs_listxattr(pool, "/a", names, sizeof names) == 7 && !strcmp(names, "user.a"));

    OK(pmfs_symlink(pool, "a", "/link"));
    OK(pmfs_lsetxattr(pool, "/link", "trusted.b", "b", 1, 0));
    CHECK(pmfs_lgetxattr(pool, "/link", "trusted.b", value, 4) == 1);
    CHECK(pmfs_llistxattr(pool, "/link", names, 0) == sizeof "trusted.b");
    FAILS(ENODATA, pmfs_removexattr(pool, "/link", "trusted.b"));
    OK(pmfs_lremovexattr(pool, "/link", "trusted.b"));
    OK(pmfs_fremovexattr(file, "user.a"));
    CHECK(pmfs_flistxattr(file, names, sizeof names) == 0);
    OK(pmfs_close(file));
}
