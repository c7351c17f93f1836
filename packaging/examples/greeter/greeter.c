#include "greeting.h"

#include <stdio.h>

int main(void)
{
    greet(0);
    greet(1);
    printf("%s, %s: %d\n", greeting_word, greeting_names[2], greeting_count);
    return 0;
}
