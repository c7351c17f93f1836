project('greeter', 'c', default_options: ['libdir=lib'])

greeting = shared_library('greeting', 'greeting.c', soversion: '1', install: true)
executable('greeter', 'greeter.c', link_with: greeting, install: true)
