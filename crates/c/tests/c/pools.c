#include "test.h"

TEST_ON(OPENED, a_pool_keeps_its_files_and_is_never_overwritten) {
    pmfs_pool *other = pmfs_pool_open_or_create("other", POOL_SIZE, 0);
    put(other, "/a", "kept");
    GIVES_NULL(EBUSY, pmfs_pool_open("other", 0));
    OK(pmfs_pool_close(other));
    GIVES_NULL(EEXIST, pmfs_pool_create("other", POOL_SIZE));

    other = pmfs_pool_open_or_create("other", POOL_SIZE, PMFS_READ_ONLY);
    CHECK(holds(other, "/a", "kept"));
    FAILS(EROFS, pmfs_unlink(other, "/a"));
    pmfs_info info;
    OK(pmfs_pool_info(other, &info));
    CHECK(info.read_only && !info.recovered && !info.survives_power_cut && strlen(info.uuid) == 36);
    OK(pmfs_pool_close(other));
}

TEST_ON(OPENED, a_refusal_to_open_has_an_errno_and_names_its_cause) {
    GIVES_NULL(ENOENT, pmfs_pool_open("missing", 0));
    SAYS("missing");
    GIVES_NULL(EINVAL, pmfs_pool_create("other", 1));
    GIVES_NULL(EINVAL, pmfs_pool_open("own", O_CREAT));
    SAYS("0x40 is not valid as the flags");
    GIVES_NULL(EINVAL, pmfs_pool_connect("."));
    SAYS("not on a pmfs mount");
    OK(pmfs_pool_close(another_pool()));
    GIVES_NULL(EOPNOTSUPP, pmfs_pool_open("other", PMFS_REQUIRE_DURABLE));
    SAYS("power cut");
    pmfs_format_options unknown = {.protection = 9};
    FAILS(EINVAL, pmfs_pool_format((const char *[]){"other"}, 1, &unknown));
}

TEST_ON(OPENED, options_reach_the_pool) {
    OK(pmfs_pool_close(another_pool()));
    pmfs_format_options format = {.label = "c", .protection = PMFS_PARITY, .force = true};
    OK(pmfs_pool_format((const char *[]){"other"}, 1, &format));
    pmfs_options options = {
        .flags = PMFS_OWNER | PMFS_UMASK, .uid = 7, .gid = 8, .umask = 077, .write_buffer = 8 << 20};
    pmfs_pool *other = pmfs_pool_open_with("other", &options);
    put(other, "/a", "buffered");
    OK(pmfs_pool_sync(other));
    struct stat status;
    OK(pmfs_stat(other, "/a", &status));
    CHECK(status.st_uid == 7 && status.st_gid == 8 && status.st_mode == (S_IFREG | 0600));
    OK(pmfs_pool_close(other));
}

TEST(space_shrinks_by_what_is_allocated) {
    pmfs_space before, after;
    pmfs_file *file = create(pool, "/a");
    OK(pmfs_pool_space(pool, &before));
    OK(pmfs_fallocate(file, 0, 0, 4 << 20));
    OK(pmfs_pool_space(pool, &after));
    CHECK(after.total_bytes == before.total_bytes);
    CHECK(after.available_bytes + (4 << 20) <= before.available_bytes);
    FAILS(ENOSPC, pmfs_fallocate(file, 0, 0, after.total_bytes));
    OK(pmfs_close(file));
}

TEST(files_fail_once_their_pool_is_closed) {
    pmfs_pool *other = another_pool();
    pmfs_file *file = create(other, "/a");
    pmfs_dir *dir = pmfs_opendir(other, "/");
    OK(pmfs_pool_close(other));

    char byte;
    pmfs_dirent entry;
    pmfs_map *map;
    OUT_OF_REACH(pmfs_pwrite(file, "x", 1, 0));
    FAILS(EBADF, pmfs_pread(file, &byte, 1, 0));
    OUT_OF_REACH(pmfs_fchown(file, 1, 1));
    FAILS(EBADF, pmfs_fsync(file));
    FAILS(EBADF, pmfs_readdir(dir, &entry));
    CHECK(pmfs_mmap(file, 0, 1, PROT_READ, &map) == NULL && map == NULL);
    OK(pmfs_close(file));
    OK(pmfs_closedir(dir));
}

TEST(a_snapshot_keeps_the_old_contents) {
    put(pool, "/a", "old");
    OK(pmfs_snapshot_create(pool, "first"));
    OK(pmfs_snapshot_create(pool, "second"));
    FAILS(EEXIST, pmfs_snapshot_create(pool, "first"));
    put(pool, "/a", "new");
    CHECK(holds(pool, "/.snapshots/first/a", "old"));

    pmfs_snapshot oldest;
    CHECK(pmfs_snapshot_list(pool, &oldest, 1) == 2);
    CHECK(strcmp(oldest.name, "first") == 0 && oldest.created_ns > 0);
    OK(pmfs_snapshot_delete(pool, "first"));
    OK(pmfs_snapshot_delete(pool, "second"));
    CHECK(pmfs_snapshot_list(pool, &oldest, 1) == 0);
}

TEST_ON(OPENED, a_rollback_discards_later_changes) {
    pmfs_pool *other = another_pool();
    put(other, "/a", "old");
    OK(pmfs_snapshot_create(other, "first"));
    put(other, "/a", "new");
    OK(pmfs_pool_close(other));
    OK(pmfs_snapshot_rollback("other", "first"));
    other = pmfs_pool_open("other", 0);
    CHECK(holds(other, "/a", "old"));
    OK(pmfs_pool_close(other));
}
