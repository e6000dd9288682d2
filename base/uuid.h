/* Random ids that need no coordination. */
#pragma once

#define UUID_SIZE 37

/* Writes a version 4 UUID, in lower case. */
void uuid_make(char text[UUID_SIZE]);

/* Counts it up by one. Such a run of ids stays together in an index. */
void uuid_advance(char text[UUID_SIZE]);
