/* AMX on an x86 CPU that lacks it. There each tile instruction raises SIGILL, and a handler carries
 * it out and steps over it, so the library's own compiled code is what runs. Where the hardware
 * would fault, the process dies of the same signal. */
#ifndef TESTS_AMX_EMULATOR_H
#define TESTS_AMX_EMULATOR_H

#include <stdbool.h>
#include <stddef.h>

/* If so, nothing is emulated: the instructions run, and the OS gives the permission. */
bool cpu_has_amx(void);

/* cmocka replaces the handler for each test. */
void install_amx_handler(void);

/* The library's requests for permission pass through here, and these steer them. */
typedef struct amx_controls {
    bool refuses_permission;
    bool multiplies_wrongly; /* only when emulated */
    size_t requests;
} amx_controls;

extern amx_controls amx_host;

#endif
