// SPDX-License-Identifier: GPL-2.0
import java.util.stream.IntStream;

/** Allocates from several threads, collects garbage, and checks that the live objects are intact. */
public class Allocate {
    public static void main(String[] arguments) {
        int[][] arrays = IntStream.range(0, 2000).parallel()
                .mapToObj(length -> IntStream.range(0, length).toArray()).toArray(int[][]::new);
        System.gc();
        System.exit(arrays[1999][1998] == 1998 ? 0 : 1);
    }
}
