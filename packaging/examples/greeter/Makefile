PREFIX = /usr
LIBDIR = $(PREFIX)/lib

all: greeter

libgreeting.so.1: greeting.c greeting.h
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -fPIC -shared -Wl,-soname,$@ -o $@ $<

greeter: greeter.c libgreeting.so.1
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^

install: all
	install -D greeter $(DESTDIR)$(PREFIX)/bin/greeter
	install -D libgreeting.so.1 $(DESTDIR)$(LIBDIR)/libgreeting.so.1

clean:
	rm -f greeter libgreeting.so.1
