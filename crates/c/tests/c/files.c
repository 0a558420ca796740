#include "test.h"
#include <limits.h>
#include <sys/file.h>

TEST(open_takes_the_flags_of_linux) {
    char byte;
    GIVES_NULL(ENOENT, pmfs_open(pool, "/a", O_RDWR, 0));
    CHECK(strcmp(pmfs_errmsg(), "/a: No such file or directory") == 0);
    pmfs_file *file = pmfs_open(pool, "/a", O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
    FAILS(EBADF, pmfs_write(file, "x", 1));
    OK(pmfs_close(file));
    GIVES_NULL(EEXIST, pmfs_open(pool, "/a", O_RDWR | O_CREAT | O_EXCL, 0666));
    GIVES_NULL(ENOTDIR, pmfs_open(pool, "/a", O_RDONLY | O_DIRECTORY, 0));
    GIVES_NULL(EISDIR, pmfs_open(pool, "/", O_RDWR, 0));
    GIVES_NULL(EINVAL, pmfs_open(pool, "/a", O_ACCMODE, 0));

    put(pool, "/a", "old");
    file = pmfs_open(pool, "/a", O_WRONLY | O_TRUNC | O_APPEND, 0);
    CHECK(pmfs_write(file, "ab", 2) == 2 && pmfs_pwrite(file, "c", 1, 0) == 1);
    FAILS(EBADF, pmfs_pread(file, &byte, 1, 0));
    OK(pmfs_fsync(file));
    OK(pmfs_close(file));
    CHECK(holds(pool, "/a", "abc"));
}

TEST(reads_and_writes_share_a_position_with_a_duplicate) {
    char found[8];
    pmfs_file *file = create(pool, "/a");
    pmfs_file *twin = pmfs_dup(file);
    CHECK(pmfs_write(file, "hello", 5) == 5);
    CHECK(pmfs_lseek(twin, -4, SEEK_CUR) == 1);
    CHECK(pmfs_read(file, found, sizeof found) == 4 && memcmp(found, "ello", 4) == 0);
    CHECK(pmfs_read(twin, found, sizeof found) == 0);
    CHECK(pmfs_lseek(file, -1, SEEK_END) == 4 && pmfs_lseek(file, 2, SEEK_SET) == 2);
    OK(pmfs_close(file));
    OK(pmfs_close(twin));
}

TEST(numbers_out_of_range_are_refused) {
    char byte = 0;
    pmfs_file *file = create(pool, "/a");
    FAILS(EINVAL, pmfs_pwrite(file, &byte, 1, -1));
    SAYS("the offset is negative");
    FAILS(EINVAL, pmfs_pread(file, &byte, SIZE_MAX, 0));
    FAILS(EINVAL, pmfs_ftruncate(file, -1));
    FAILS(EINVAL, pmfs_lseek(file, -1, SEEK_CUR));
    FAILS(EINVAL, pmfs_lseek(file, 0, 99));
    FAILS(EINVAL, pmfs_flock(file, LOCK_SH | LOCK_EX));
    FAILS(EOPNOTSUPP, pmfs_fallocate(file, FALLOC_FL_PUNCH_HOLE, 0, 1));
    struct iovec huge[] = {{&byte, SSIZE_MAX}, {&byte, 1}};
    FAILS(EINVAL, pmfs_writev(file, huge, 2));
    FAILS(EINVAL, pmfs_readv(file, huge, -1));
    FAILS(EINVAL, pmfs_readv(file, huge, IOV_MAX + 1));
    OK(pmfs_close(file));
}

TEST(vectors_are_joined_and_split) {
    char head[2], tail[8];
    struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cde", 3}};
    struct iovec in[] = {{head, sizeof head}, {NULL, 0}, {tail, sizeof tail}};
    pmfs_file *file = create(pool, "/a");
    CHECK(pmfs_writev(file, out, 3) == 5 && pmfs_pwritev(file, out, 3, 4) == 5);
    CHECK(holds(pool, "/a", "abcdabcde"));
    FAILS(EINVAL, pmfs_readv(file, (struct iovec[]){{NULL, 1}}, 1));
    CHECK(pmfs_readv(file, in, 3) == 4 && !memcmp(head, "bc", 2) && !memcmp(tail, "de", 2));
    CHECK(pmfs_preadv(file, in, 3, 1) == 8 && !memcmp(tail, "dabcde", 6));
    OK(pmfs_close(file));
}

TEST(holes_are_made_and_found) {
    static const char pages[3 * PAGE] = {1};
    char byte;
    pmfs_file *file = create(pool, "/a");
    CHECK(pmfs_pwrite(file, pages, sizeof pages, 0) == sizeof pages);
    OK(pmfs_fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, PAGE, PAGE));
    CHECK(pmfs_lseek(file, 0, SEEK_HOLE) == PAGE && pmfs_lseek(file, PAGE, SEEK_DATA) == 2 * PAGE);
    CHECK(pmfs_lseek(file, 0, SEEK_CUR) == 2 * PAGE);
    FAILS(ENXIO, pmfs_lseek(file, 3 * PAGE, SEEK_DATA));

    OK(pmfs_fallocate(file, FALLOC_FL_KEEP_SIZE, 0, 8 * PAGE));
    CHECK(pmfs_lseek(file, 0, SEEK_END) == 3 * PAGE);
    OK(pmfs_fallocate(file, FALLOC_FL_ZERO_RANGE, 0, 4 * PAGE));
    CHECK(pmfs_lseek(file, 0, SEEK_END) == 4 * PAGE);
    CHECK(pmfs_pread(file, &byte, 1, 0) == 1 && byte == 0);
    OK(pmfs_ftruncate(file, 10));
    CHECK(pmfs_lseek(file, 0, SEEK_END) == 10);
    OK(pmfs_close(file));
}

TEST(an_unnamed_file_is_filled_and_then_named) {
    put(pool, "/a", "hello");
    pmfs_file *original = pmfs_open(pool, "/a", O_RDONLY, 0);
    pmfs_file *file = pmfs_open(pool, "/", O_RDWR | O_TMPFILE, 0644);
    CHECK(pmfs_copy_file_range(original, 1, file, 0, 100) == 4);
    FAILS(EEXIST, pmfs_flink(file, "/a"));
    OK(pmfs_flink(file, "/b"));
    OK(pmfs_close(file));
    OK(pmfs_close(original));
    CHECK(holds(pool, "/b", "ello"));
}

TEST(a_lock_excludes_other_open_files) {
    pmfs_file *first = create(pool, "/a");
    pmfs_file *second = pmfs_open(pool, "/a", O_RDONLY, 0);
    OK(pmfs_flock(first, LOCK_EX));
    FAILS(EWOULDBLOCK, pmfs_flock(second, LOCK_SH | LOCK_NB));
    OK(pmfs_flock(first, LOCK_SH));
    OK(pmfs_flock(second, LOCK_SH | LOCK_NB));
    OK(pmfs_flock(second, LOCK_UN));
    FAILS(EWOULDBLOCK, pmfs_flock(second, LOCK_EX | LOCK_NB));
    OK(pmfs_close(first));
    OK(pmfs_flock(second, LOCK_EX | LOCK_NB));
    OK(pmfs_close(second));
}
