cmake_minimum_required(VERSION 3.13)
project(greeter C)

add_library(greeting SHARED greeting.c)
set_target_properties(greeting PROPERTIES SOVERSION 1)
add_executable(greeter greeter.c)
target_link_libraries(greeter greeting)
install(TARGETS greeter greeting RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
