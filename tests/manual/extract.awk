# Prints a page's C examples, each in a block of its own, with each call's status checked.
/^```c$/ { inside = 1; print "{"; next }
/^```/ && inside { inside = 0; print "}"; next }
!inside || /^#include/ { next }
/^ *moor_[a-z_]+\(.*\);/ { sub(/moor_/, "assert_ok(moor_"); sub(/\);/, "));") }
{ print }
