extern const char greeting_word[];
extern const char *const greeting_names[3];
extern int greeting_count;

void greet(int index);
