/* Compresses at several levels, and decompresses through the library's assembly. */
#include <stdio.h>
#include <string.h>
#include <zstd.h>

static char input[1 << 18], packed[1 << 19], output[1 << 18];

int main(void)
{
    unsigned state = 1;
    for (size_t i = 0; i < sizeof input; i++)
        input[i] = "etaoin shrdlu"[((state = state * 1103515245 + 12345) >> 16) % (3 + i % 11)];
    for (int level = 1; level < 20; level += 4) {
        size_t size = ZSTD_compress(packed, sizeof packed, input, sizeof input, level);
        if (ZSTD_decompress(output, sizeof output, packed, size) != sizeof input || memcmp(input, output, sizeof input))
            return 1;
        printf("%d %zu\n", level, size);
    }
    return 0;
}
