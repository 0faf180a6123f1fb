#include <windows.h>

#include <psapi.h>
#include <stdint.h>
#include <string.h>

#include "system.h"

/* ggml's functions are spread over two DLLs, whose names depend on who built them. The search also
 * pins this DLL, as ggml keeps pointers into it even after ggml_backend_unload. */
void *find_symbol(void *caller, const char *name) {
    (void)caller;
    HMODULE modules[1024];
    DWORD bytes = 0;
    GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       __func__, modules);
    K32EnumProcessModules(GetCurrentProcess(), modules, sizeof modules, &bytes);
    void *symbol = NULL;
    for (size_t i = 0; !symbol && i < min(bytes, sizeof modules) / sizeof(HMODULE); i++) {
        const FARPROC found = GetProcAddress(modules[i], name);
        memcpy(&symbol, &found, sizeof symbol);
    }
    return symbol;
}

void yield_cpu(void) { SwitchToThread(); }

void *map_pages(size_t bytes) {
    return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_pages(void *start, size_t bytes) {
    (void)bytes;
    VirtualFree(start, 0, MEM_RELEASE);
}

bool is_mapped_file(const void *start, size_t bytes) {
    MEMORY_BASIC_INFORMATION region;
    return VirtualQuery(start, &region, sizeof region) && region.Type == MEM_MAPPED &&
           region.AllocationProtect == PAGE_READONLY &&
           (uintptr_t)region.BaseAddress + region.RegionSize >= (uintptr_t)start + bytes;
}

/* Unlocking pages that are not locked fails, but takes them out of the working set. Wine lets every
 * unlocking succeed, so the working set is asked first. */
void drop_pages(const void *start, size_t bytes) {
    enum { PAGE = 4096 };
    const size_t head = -(uintptr_t)start % PAGE;
    if (bytes < head + PAGE) return;
    PSAPI_WORKING_SET_EX_INFORMATION first = {.VirtualAddress = (char *)start + head};
    if (K32QueryWorkingSetEx(GetCurrentProcess(), &first, sizeof first) &&
        first.VirtualAttributes.Valid && first.VirtualAttributes.Locked)
        return;
    VirtualUnlock(first.VirtualAddress, (bytes - head) / PAGE * PAGE);
}

/* Windows does not count pages in a working set as available, even a file's. So a model that has
 * been read already counts against itself, which errs towards borrowing. */
size_t available_memory(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? min(status.ullAvailPhys, status.ullAvailPageFile) : 0;
}
