/* The module speaks on stderr, as most programs hide ggml's log. */
#ifndef SWIGLU_GGML_SAY_H
#define SWIGLU_GGML_SAY_H

/* Prints one line. The launcher reads a copy from the file that SWIGLU_GGML_STATUS names. */
#ifndef _WIN32 /* where the compiler takes %zu for a mistake */
__attribute__((format(printf, 1, 2)))
#endif
void say(const char *format, ...);

#endif
