import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.stream.IntStream;

/** Writes the numbers below 10,000, a line each, from several threads, and checks a map of them. */
class Records {
    public static void main(String[] arguments) throws IOException {
        try (FileChannel file = FileChannel.open(Path.of(arguments[0]), CREATE, READ, WRITE)) {
            IntStream.range(0, 10_000).parallel().forEach(number -> write(file, number));
            ByteBuffer mapped = file.map(FileChannel.MapMode.READ_ONLY, 0, file.size());
            for (int number = 0; number < 10_000; number++) {
                if (!mapped.slice(number * 10, 10).equals(line(number))) {
                    throw new AssertionError("line " + number + " is wrong in the map");
                }
            }
        }
    }

    static ByteBuffer line(int number) {
        return ByteBuffer.wrap(String.format("%09d\n", number).getBytes());
    }

    static void write(FileChannel file, int number) {
        try {
            file.write(line(number), number * 10L);
            file.force(false);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
