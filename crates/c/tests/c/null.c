// Every pointer that a call takes is made NULL in turn, while all the others are good.

#include "test.h"

static int victim, seen;
static bool is_victim(void) { return seen++ == victim; }

#define P(pointer) (is_victim() ? NULL : (pointer))
#define FOR_EACH(expectation)                                                                      \
    for (victim = 0, seen = 1; victim < seen; victim++) {                                          \
        seen = 0;                                                                                  \
        expectation;                                                                               \
        SAYS("is NULL");                                                                           \
    }
#define FAILS_FOR_EACH(call) FOR_EACH(FAILS(EINVAL, call))
#define NULL_FOR_EACH(call) FOR_EACH(GIVES_NULL(EINVAL, call))

static char bytes[8];
static struct stat status;
static const struct timespec times[2];
static const struct iovec part = {bytes, 1};

static int refuse_steps(pmfs_tx *tx, void *file) {
    FAILS_FOR_EACH(pmfs_tx_pread(P(tx), P(file), P(bytes), 1, 0));
    FAILS_FOR_EACH(pmfs_tx_pwrite(P(tx), P(file), P(bytes), 1, 0));
    FAILS_FOR_EACH(pmfs_tx_ftruncate(P(tx), P(file), 1));
    FAILS_FOR_EACH(pmfs_tx_fstat(P(tx), P(file), P(&status)));
    FAILS_FOR_EACH(pmfs_tx_create(P(tx), P("/link")));
    FAILS_FOR_EACH(pmfs_tx_write_file(P(tx), P("/link"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_tx_read_at(P(tx), P("/link"), P(bytes), 1, 0));
    FAILS_FOR_EACH(pmfs_tx_write_at(P(tx), P("/link"), P(bytes), 1, 0));
    FAILS_FOR_EACH(pmfs_tx_append(P(tx), P("/link"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_tx_truncate(P(tx), P("/link"), 1));
    FAILS_FOR_EACH(pmfs_tx_stat(P(tx), P("/link"), P(&status)));
    FAILS_FOR_EACH(pmfs_tx_lstat(P(tx), P("/link"), P(&status)));
    FAILS_FOR_EACH(pmfs_tx_chmod(P(tx), P("/link"), 0));
    FAILS_FOR_EACH(pmfs_tx_chown(P(tx), P("/link"), 0, 0));
    FAILS_FOR_EACH(pmfs_tx_utimens(P(tx), P("/link"), P(times)));
    FAILS_FOR_EACH(pmfs_tx_mkdir(P(tx), P("/link")));
    FAILS_FOR_EACH(pmfs_tx_mkdir_all(P(tx), P("/link")));
    NULL_FOR_EACH(pmfs_tx_opendir(P(tx), P("/link")));
    FAILS_FOR_EACH(pmfs_tx_link(P(tx), P("/link"), P("/link")));
    FAILS_FOR_EACH(pmfs_tx_symlink(P(tx), P("/link"), P("/link")));
    FAILS_FOR_EACH(pmfs_tx_readlink(P(tx), P("/link"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_tx_rename(P(tx), P("/link"), P("/link")));
    FAILS_FOR_EACH(pmfs_tx_rename2(P(tx), P("/link"), P("/link"), 0));
    FAILS_FOR_EACH(pmfs_tx_unlink(P(tx), P("/link")));
    FAILS_FOR_EACH(pmfs_tx_rmdir(P(tx), P("/link")));
    FAILS_FOR_EACH(pmfs_tx_rmdir_all(P(tx), P("/link")));
    return 0;
}

TEST_ON(OPENED, a_null_argument_is_einval) {
    pmfs_dirent entry;
    pmfs_map *map, *unmade;
    pmfs_dir *dir = pmfs_opendir(pool, "/");
    pmfs_file *file = create(pool, "/a");
    OK(pmfs_symlink(pool, "a", "/link") || pmfs_ftruncate(file, 1));
    OK(pmfs_transaction(pool, refuse_steps, file));
    void *address = pmfs_mmap(file, 0, 1, PROT_READ | PROT_WRITE, &map);

    NULL_FOR_EACH(pmfs_pool_create(P("other"), 1));
    NULL_FOR_EACH(pmfs_pool_open(P("other"), 0));
    NULL_FOR_EACH(pmfs_pool_open_with(P("other"), P(&(pmfs_options){0})));
    NULL_FOR_EACH(pmfs_pool_open_or_create(P("other"), 1, 0));
    NULL_FOR_EACH(pmfs_pool_connect(P(".")));
    FAILS_FOR_EACH(pmfs_pool_sync(P(pool)));
    FAILS_FOR_EACH(pmfs_pool_info(P(pool), P(&(pmfs_info){0})));
    FAILS_FOR_EACH(pmfs_pool_space(P(pool), P(&(pmfs_space){0})));
    FAILS_FOR_EACH(pmfs_pool_scrub(P(pool), P(&(pmfs_scrub_report){0})));
    NULL_FOR_EACH(pmfs_open(P(pool), P("/link"), 0, 0));
    NULL_FOR_EACH(pmfs_dup(P(file)));
    FAILS_FOR_EACH(pmfs_flink(P(file), P("/link")));
    FAILS_FOR_EACH(pmfs_lseek(P(file), 0, 0));
    FAILS_FOR_EACH(pmfs_ftruncate(P(file), 1));
    FAILS_FOR_EACH(pmfs_fallocate(P(file), 0, 0, 1));
    FAILS_FOR_EACH(pmfs_copy_file_range(P(file), 0, P(file), 0, 1));
    FAILS_FOR_EACH(pmfs_fsync(P(file)));
    FAILS_FOR_EACH(pmfs_flock(P(file), 0));
    FAILS_FOR_EACH(pmfs_read(P(file), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_write(P(file), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_pread(P(file), P(bytes), 1, 0));
    FAILS_FOR_EACH(pmfs_pwrite(P(file), P(bytes), 1, 0));
    FAILS_FOR_EACH(pmfs_readv(P(file), P(&part), 1));
    FAILS_FOR_EACH(pmfs_writev(P(file), P(&part), 1));
    FAILS_FOR_EACH(pmfs_preadv(P(file), P(&part), 1, 0));
    FAILS_FOR_EACH(pmfs_pwritev(P(file), P(&part), 1, 0));
    FAILS_FOR_EACH(pmfs_write_file(P(pool), P("/link"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_mkdir(P(pool), P("/link"), 0));
    FAILS_FOR_EACH(pmfs_mkdir_all(P(pool), P("/link")));
    FAILS_FOR_EACH(pmfs_mknod(P(pool), P("/link"), 0, 0));
    FAILS_FOR_EACH(pmfs_link(P(pool), P("/link"), P("/link")));
    FAILS_FOR_EACH(pmfs_symlink(P(pool), P("/link"), P("/link")));
    FAILS_FOR_EACH(pmfs_readlink(P(pool), P("/link"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_realpath(P(pool), P("/link"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_rename(P(pool), P("/link"), P("/link")));
    FAILS_FOR_EACH(pmfs_rename2(P(pool), P("/link"), P("/link"), 0));
    FAILS_FOR_EACH(pmfs_copy(P(pool), P("/link"), P("/link")));
    FAILS_FOR_EACH(pmfs_unlink(P(pool), P("/link")));
    FAILS_FOR_EACH(pmfs_rmdir(P(pool), P("/link")));
    FAILS_FOR_EACH(pmfs_rmdir_all(P(pool), P("/link")));
    NULL_FOR_EACH(pmfs_opendir(P(pool), P("/link")));
    FAILS_FOR_EACH(pmfs_readdir(P(dir), P(&entry)));
    FAILS_FOR_EACH(pmfs_stat(P(pool), P("/link"), P(&status)));
    FAILS_FOR_EACH(pmfs_lstat(P(pool), P("/link"), P(&status)));
    FAILS_FOR_EACH(pmfs_fstat(P(file), P(&status)));
    FAILS_FOR_EACH(pmfs_chmod(P(pool), P("/link"), 0));
    FAILS_FOR_EACH(pmfs_fchmod(P(file), 0));
    FAILS_FOR_EACH(pmfs_chown(P(pool), P("/link"), 0, 0));
    FAILS_FOR_EACH(pmfs_lchown(P(pool), P("/link"), 0, 0));
    FAILS_FOR_EACH(pmfs_fchown(P(file), 0, 0));
    FAILS_FOR_EACH(pmfs_utimens(P(pool), P("/link"), P(times)));
    FAILS_FOR_EACH(pmfs_lutimens(P(pool), P("/link"), P(times)));
    FAILS_FOR_EACH(pmfs_futimens(P(file), P(times)));
    FAILS_FOR_EACH(pmfs_getxattr(P(pool), P("/link"), P("user.a"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_lgetxattr(P(pool), P("/link"), P("user.a"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_fgetxattr(P(file), P("user.a"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_setxattr(P(pool), P("/link"), P("user.a"), P(bytes), 1, 0));
    FAILS_FOR_EACH(pmfs_lsetxattr(P(pool), P("/link"), P("user.a"), P(bytes), 1, 0));
    FAILS_FOR_EACH(pmfs_fsetxattr(P(file), P("user.a"), P(bytes), 1, 0));
    FAILS_FOR_EACH(pmfs_listxattr(P(pool), P("/link"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_llistxattr(P(pool), P("/link"), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_flistxattr(P(file), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_removexattr(P(pool), P("/link"), P("user.a")));
    FAILS_FOR_EACH(pmfs_lremovexattr(P(pool), P("/link"), P("user.a")));
    FAILS_FOR_EACH(pmfs_fremovexattr(P(file), P("user.a")));
    FAILS_FOR_EACH(pmfs_transaction(P(pool), P(refuse_steps), NULL));
    FAILS_FOR_EACH(pmfs_transact(P(pool), P(refuse_steps), NULL));
    NULL_FOR_EACH(pmfs_mmap(P(file), 0, 1, PROT_READ, P(&unmade)));
    FAILS_FOR_EACH(pmfs_persist(P(map), P(address), 1));
    FAILS_FOR_EACH(pmfs_memcpy_persist(P(map), P(address), P(bytes), 1));
    FAILS_FOR_EACH(pmfs_snapshot_create(P(pool), P("a")));
    FAILS_FOR_EACH(pmfs_snapshot_delete(P(pool), P("a")));
    FAILS_FOR_EACH(pmfs_snapshot_list(P(pool), P(&(pmfs_snapshot){0}), 1));
    FAILS_FOR_EACH(pmfs_snapshot_rollback(P("other"), P("a")));
    FAILS(EINVAL, pmfs_pool_format(NULL, 1, &(pmfs_format_options){0}));
    FAILS_FOR_EACH(pmfs_pool_format((const char *[]){P("other")}, 1, P(&(pmfs_format_options){0})));
    FAILS_FOR_EACH(pmfs_simulate(P(&(pmfs_simulation){0}), NULL));
    FAILS(EINVAL, pmfs_simulate(&(pmfs_simulation){0}, NULL));
    FAILS(EINVAL, pmfs_acknowledge(NULL));
    FAILS(EINVAL, pmfs_munmap(NULL));
    FAILS(EINVAL, pmfs_closedir(NULL));
    FAILS(EINVAL, pmfs_close(NULL));
    FAILS(EINVAL, pmfs_pool_close(NULL));

    OK(pmfs_munmap(map) || pmfs_closedir(dir) || pmfs_close(file));
}
