/* What programs do with descriptors. Each case checks itself, in the directory that it is run in.
 *
 *   habits         lists the cases
 *   habits CASE    runs one
 */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static int make(const char *name, int flags) {
    int fd = open(name, O_CREAT | O_TRUNC | flags, 0644);
    assert(fd >= 0);
    return fd;
}

static int make_unseen(const char *name) {
    return syscall(SYS_openat, AT_FDCWD, name, O_CREAT | O_TRUNC | O_RDWR, 0644);
}

static void put(int fd, const char *text) { assert(write(fd, text, strlen(text)) == strlen(text)); }

static void put_at(int fd, const char *text, off_t at) {
    assert(pwrite(fd, text, strlen(text), at) == strlen(text));
}

/* Reads through the kernel. */
static size_t load(const char *name, char *to, size_t room) {
    FILE *file = fopen(name, "r");
    size_t len = fread(to, 1, room, file);
    fclose(file);
    return len;
}

static void holds(const char *name, const char *text) {
    char found[256];
    assert(load(name, found, sizeof found) == strlen(text) && !memcmp(found, text, strlen(text)));
}

static void join(pid_t child) {
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

static void *sleep_for_good(void *unused) {
    for (;;) pause();
}

static void closed_behind_its_back(void) {
    for (int way = 0; way < 4; way++) {
        int fd = make("old", O_RDWR), other = make("new", O_RDWR);
        put_at(fd, "old", 0);
        if (way == 0) fclose(fdopen(fd, "w"));
        if (way == 1) syscall(SYS_close, fd);
        if (way == 2) syscall(SYS_close_range, fd, fd, 0);
        assert((way == 3 ? syscall(SYS_dup3, other, fd, 0) : make_unseen("new")) == fd);
        put_at(fd, "new", 0);
        char back[3];
        assert(pread(fd, back, 3, 0) == 3 && !memcmp(back, "new", 3));
        holds("old", "old");
        holds("new", "new");

        int ends[2];
        syscall(SYS_close, fd);
        assert(pwrite(fd, "x", 1, 0) == -1 && errno == EBADF && fsync(fd) == -1 && errno == EBADF);
        assert(pipe(ends) == 0 && ends[0] == fd);
        assert(pread(fd, back, 1, 0) == -1 && errno == ESPIPE);
        close(ends[0]), close(ends[1]), close(other);
    }
}

static void closed_behind_its_back_among_threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, sleep_for_good, NULL);
    closed_behind_its_back();
}

static void *churn(void *name) {
    for (int round = 0; round < 300; round++) {
        int fd = make_unseen(name);
        put_at(fd, name, 0);
        holds(name, name);
        syscall(SYS_close, fd);
    }
    return NULL;
}

static void threads_reuse_each_others_numbers(void) {
    char *names[] = {"a", "bb", "ccc", "dddd"};
    pthread_t threads[4];
    for (int n = 0; n < 4; n++) pthread_create(&threads[n], NULL, churn, names[n]);
    for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL);
}

static void reopened_with_less_access(void) {
    int fd = make("file", O_RDWR);
    put_at(fd, "kept", 0);
    syscall(SYS_close, fd);
    assert(syscall(SYS_openat, AT_FDCWD, "file", O_RDONLY) == fd);
    assert(pwrite(fd, "lost", 4, 0) == -1 && errno == EBADF);
    holds("file", "kept");
}

static void offsets_are_shared(void) {
    int fd = make("file", O_WRONLY), copy = dup(fd);
    put(fd, "a"), put(copy, "b");
    pid_t child = fork();
    if (!child) put(fd, "c"), _exit(0);
    join(child);
    put(fd, "d");
    assert(syscall(SYS_write, fd, "e", 1) == 1);
    struct iovec parts[] = {{"f", 1}, {"", 0}, {"gh", 2}};
    assert(writev(copy, parts, 3) == 3 && lseek(fd, 0, SEEK_CUR) == 8);
    holds("file", "abcdefgh");
}

static void write_together(int flags) {
    enum { WRITERS = 4, RECORDS = 500, LEN = 100 };
    static char all[WRITERS * RECORDS * LEN + 1];
    int fd = make("file", O_WRONLY | flags), counts[WRITERS] = {0};
    pid_t children[WRITERS];
    for (int n = 0; n < WRITERS; n++) {
        if ((children[n] = fork())) continue;
        memset(all, 'a' + n, LEN);
        if (flags) fd = open("file", O_WRONLY | flags);
        for (int record = 0; record < RECORDS; record++)
            assert((n == 0 && flags ? syscall(SYS_write, fd, all, LEN) : write(fd, all, LEN)) == LEN);
        _exit(0);
    }
    for (int n = 0; n < WRITERS; n++) join(children[n]);
    assert(load("file", all, sizeof all) == sizeof all - 1);
    for (char *record = all; *record; record += LEN) {
        assert(!memcmp(record, record + 1, LEN - 1));
        counts[*record - 'a']++;
    }
    for (int n = 0; n < WRITERS; n++) assert(counts[n] == RECORDS);
}

static void writers_with_one_offset_lose_nothing(void) { write_together(0); }

static void appenders_lose_nothing(void) { write_together(O_APPEND); }

static void followers_never_read_what_is_not_there(void) {
    enum { RECORDS = 3000, LEN = 100 };
    char bytes[LEN];
    pid_t children[5];
    close(make("file", O_WRONLY));
    memset(bytes, 'x', LEN);
    for (int n = 0; n < 5; n++) {
        if ((children[n] = fork())) continue;
        int fd = open("file", n < 3 ? O_WRONLY | O_APPEND : O_RDONLY);
        for (int record = 0; n < 3 && record < RECORDS; record++)
            assert((n ? write(fd, bytes, LEN) : syscall(SYS_write, fd, bytes, LEN)) == LEN);
        for (long left = 3 * RECORDS * LEN, len; n >= 3 && left; left -= len)
            assert((len = read(fd, bytes, LEN)) >= 0 && !memchr(bytes, 0, len));
        _exit(0);
    }
    for (int n = 0; n < 5; n++) join(children[n]);
}

static void flags_change(void) {
    int fd = make("file", O_RDWR), copy = dup(fd);
    put_at(fd, "abc", 0);
    assert(fcntl(copy, F_SETFL, O_APPEND) == 0);
    put_at(fd, "d", 0);
    assert(lseek(fd, 0, SEEK_CUR) == 0);
    put(fd, "e");
    assert(lseek(fd, 0, SEEK_CUR) == 5);
    assert(syscall(SYS_fcntl, fd, F_SETFL, 0) == 0 && lseek(fd, 1, SEEK_SET) == 1);
    put(fd, "B");
    holds("file", "aBcde");
}

static void vfork_child_moves_descriptors(void) {
    int first = make("first", O_RDWR), second = make("second", O_RDWR);
    put_at(first, "1", 0);
    pid_t child = vfork();
    if (!child) dup2(second, first), put_at(first, "child", 0), _exit(0);
    join(child);
    put_at(first, "parent", 1);
    holds("first", "1parent");
    holds("second", "child");
}

static int signalled_fd;
static volatile sig_atomic_t signals;

static void on_alarm(int signal) { put(signalled_fd, "s"), signals++; }

static void a_signal_handler_writes(void) {
    static char page[4096], back[4096];
    int fd = make("file", O_RDWR);
    signalled_fd = make("log", O_WRONLY | O_APPEND);
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    for (int round = 0; signals < 100; round++) {
        memset(page, round, sizeof page);
        errno = EDOM;
        assert(pwrite(fd, page, sizeof page, 0) == sizeof page && errno == EDOM);
        assert(pread(fd, back, sizeof back, 0) == sizeof back && !memcmp(page, back, sizeof page));
    }
    signal(SIGALRM, SIG_IGN);
    assert(lseek(signalled_fd, 0, SEEK_END) == signals);
}

static void *write_for_good(void *fd) {
    for (;;) put_at(*(int *)fd, "busy", 0);
}

static void a_writer_is_cancelled(void) {
    int fd = make("file", O_RDWR);
    pthread_t thread;
    pthread_create(&thread, NULL, write_for_good, &fd);
    usleep(10000);
    assert(pthread_cancel(thread) == 0 && pthread_join(thread, NULL) == 0);
    put_at(fd, "done", 0);
    holds("file", "done");
}

static void the_size_limit_holds(void) {
    int fd = make("file", O_RDWR);
    put_at(fd, "ab", 0);
    signal(SIGXFSZ, SIG_IGN);
    assert(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, RLIM_INFINITY}) == 0);
    assert(pwrite(fd, "cdef", 4, 2) == 2 && pwrite(fd, "e", 1, 4) == -1 && errno == EFBIG);
    holds("file", "abcd");
}

static void a_write_clears_set_id_bits(void) {
    int fd = make("file", O_RDWR);
    struct stat found;
    put_at(fd, "a", 0);
    assert(fchmod(fd, 06755) == 0);
    put_at(fd, "b", 0);
    assert(fstat(fd, &found) == 0 && (found.st_mode & 07777) == 06755);
    assert(seteuid(65534) == 0);
    put_at(fd, "c", 0);
    assert(seteuid(0) == 0 && fstat(fd, &found) == 0 && (found.st_mode & 07777) == 0755);
}

static void a_kernel_map_keeps_up(void) {
    int fd = make("file", O_RDWR);
    put(fd, "--------");
    char *map = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), back[8];
    map[0] = 'm';
    put_at(fd, "w", 4);
    assert(map[4] == 'w');
    map[7] = 'n';
    assert(pread(fd, back, 8, 0) == 8 && !memcmp(back, "m---w--n", 8));
    assert(fsync(fd) == 0 && munmap(map, 8) == 0);
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    holds("file", "m---w--n");
}

static void odd_arguments_get_the_kernels_answer(void) {
    int fd = make("file", O_RDWR);
    char back[8];
    put_at(fd, "abc", 0);
    assert(pwrite(fd, "x", 1, -1) == -1 && errno == EINVAL);
    assert(pwrite(fd, "x", 0, 100) == 0 && pread(fd, back, 8, 100) == 0);
    assert(pread(fd, back, 8, 1) == 2 && read(fd, back, 8) == 3 && lseek(fd, 0, SEEK_CUR) == 3);
    assert(unlink("file") == 0);
    put(fd, "d");
    assert(pread(fd, back, 8, 0) == 4 && !memcmp(back, "abcd", 4));
}

#define CASE(name) {#name, name}
static struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(closed_behind_its_back),
    CASE(closed_behind_its_back_among_threads),
    CASE(threads_reuse_each_others_numbers),
    CASE(reopened_with_less_access),
    CASE(offsets_are_shared),
    CASE(writers_with_one_offset_lose_nothing),
    CASE(appenders_lose_nothing),
    CASE(followers_never_read_what_is_not_there),
    CASE(flags_change),
    CASE(vfork_child_moves_descriptors),
    CASE(a_signal_handler_writes),
    CASE(a_writer_is_cancelled),
    CASE(the_size_limit_holds),
    CASE(a_write_clears_set_id_bits),
    CASE(a_kernel_map_keeps_up),
    CASE(odd_arguments_get_the_kernels_answer),
};

int main(int argc, char **argv) {
    for (size_t n = 0; n < sizeof cases / sizeof *cases; n++) {
        if (argc == 1) puts(cases[n].name);
        else if (!strcmp(argv[1], cases[n].name)) return cases[n].run(), 0;
    }
    return argc > 1;
}
