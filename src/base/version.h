/* Versions as vendors write them. */
#ifndef MR_BASE_VERSION_H
#define MR_BASE_VERSION_H

/* -1, 0 or 1 as `left` is older than, the same as or newer than `right`. Any text is accepted; the
 * order is that of moor_version_compare.
 *
 * 25.0.rc1 is older than 25, so to ask for "any 25 or later", compare with "25.a". */
int mr_version_compare(const char *left, const char *right);

#endif
