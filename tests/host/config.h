/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Takes the place of a Lustre tree's config.h: the release whose interface the host offers.
 * The Makefile replaces the numbers for another release.
 */
#define LUSTRE_VERSION_STRING "2.17.0-stand-in"
#define LUSTRE_MINOR 17
