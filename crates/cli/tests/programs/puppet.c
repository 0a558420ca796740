/* Opens the file in its argument, and answers each line "VERB OFFSET LENGTH BYTE" with a line: the
 * result, or minus the errno. A read answers with a hash of the bytes. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static unsigned char bytes[4 << 20];

static long hash(const unsigned char *from, long len) {
    unsigned sum = len;
    for (long n = 0; n < len; n++) sum = sum * 31 + from[n];
    return len < 0 ? -1L : sum;
}

int main(int argc, char **argv) {
    int fd = open(argv[1], O_RDWR), appender = open(argv[1], O_WRONLY | O_APPEND), byte;
    int direct = open(argv[1], O_RDONLY | O_DIRECT);
    unsigned char *map = NULL;
    struct stat found;
    char line[100], verb[20];
    long at, len, result;
#define IS(name) (!strcmp(verb, name))
    setlinebuf(stdout);
    while (fgets(line, sizeof line, stdin)) {
        at = len = byte = 0;
        sscanf(line, "%19s %ld %ld %d", verb, &at, &len, &byte);
        if (IS("write") || IS("append")) memset(bytes, byte, len);
        if (IS("write")) result = pwrite(fd, bytes, len, at);
        else if (IS("append")) result = write(appender, bytes, len);
        else if (IS("read")) result = hash(bytes, pread(fd, bytes, len, at));
        else if (IS("read-direct")) result = hash(bytes, pread(direct, bytes, len, at));
        else if (IS("truncate")) result = ftruncate(fd, at);
        else if (IS("size")) result = fstat(fd, &found) ? -1 : found.st_size;
        else if (IS("sync")) result = fsync(fd);
        else if (IS("map") || IS("map-sync")) {
            int flags = IS("map") ? MAP_SHARED : MAP_SHARED_VALIDATE | MAP_SYNC;
            map = mmap(NULL, len, PROT_READ | PROT_WRITE, flags, fd, at);
            result = map == MAP_FAILED ? -1 : (long)map % (2 << 20);
        } else if (IS("store")) result = (memset(map + at, byte, len), len);
        else if (IS("load")) result = hash(map + at, len);
        else if (IS("msync")) result = msync(map, len, MS_SYNC);
        else if (IS("unmap")) result = munmap(map, len);
        else if (IS("close")) result = close(fd) | close(appender) | close(direct);
        else if (IS("flood")) /* Numbered writes, for good. */
            for (long n = 1;; n++) {
                memset(bytes, n, len);
                memcpy(bytes, &n, sizeof n);
                if (pwrite(fd, bytes, len, at) != len || fsync(fd)) return 1;
                printf("%ld\n", n);
            }
        else return 2;
        printf("%ld\n", result == -1 ? -errno : result);
    }
}
