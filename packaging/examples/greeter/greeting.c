#include "greeting.h"

#include <stdio.h>

const char greeting_word[] = "hello";
const char *const greeting_names[3] = {"code", "data", "world"};
int greeting_count = 40;

void greet(int index)
{
    printf("%s, %s\n", greeting_word, greeting_names[index]);
    greeting_count++;
}
