/* Loads a tuner plugin and calls it as NCCL does.
 *
 * host PLUGIN VERSION RANKS NODES [FUNCTION BYTES REGISTERED]...
 * prints what the plugin logs, and for each call the cheapest algorithm and protocol and the channel count. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

typedef void (*logger)(int, unsigned long, const char *, int, const char *, ...);

struct plugin {
    const char *name;
    int (*init)(size_t ranks, size_t nodes, logger log, void **context);
    union {
        int (*v3)(void *, int, size_t, int, float **, int, int, int *);
        int (*v4)(void *, int, size_t, int, float **, int, int, int, int *);
    } decide;
    int (*destroy)(void *context);
};

static void print_log(int level, unsigned long flags, const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%s ", level == 2 ? "WARN" : "INFO");
    vprintf(format, arguments);
    puts("");
    va_end(arguments);
}

int main(int count, char **words)
{
    int version = atoi(words[2]);
    void *library = dlopen(words[1], RTLD_NOW | RTLD_LOCAL), *context = NULL;
    struct plugin *plugin = library ? dlsym(library, version == 3 ? "ncclTunerPlugin_v3" : "ncclTunerPlugin_v4") : NULL;
    if (!plugin) {
        puts(dlerror());
        return 1;
    }
    puts(plugin->name);
    if (plugin->init(atoi(words[3]), atoi(words[4]), print_log, &context))
        return 1;
    for (int word = 5; word + 2 < count; word += 3) {
        /* Tree and Ring are available, and Ring/Simple is the cheapest. NCCL 2.22 has no row for PAT. */
        float times[7][3] = {{20, 21, 22}, {12, -1, 10}, {-1, -1, -1}, {-1, -1, -1}, {-1, -1, -1}, {-1, -1, -1}, {-1, -1, 30}};
        int rows = version == 3 ? 6 : 7, function = atoi(words[word]), channels = 0, best = 0;
        size_t bytes = strtoull(words[word + 1], NULL, 10);
        if (version == 3 ? plugin->decide.v3(context, function, bytes, 1, (float **)times, rows, 3, &channels)
                         : plugin->decide.v4(context, function, bytes, 1, (float **)times, rows, 3, atoi(words[word + 2]), &channels))
            return 1;
        for (int cell = 0; cell < 7 * 3; cell++)
            if (times[cell / 3][cell % 3] >= 0 && times[cell / 3][cell % 3] < times[best / 3][best % 3])
                best = cell;
        printf("%d %d %d\n", best / 3, best % 3, channels);
    }
    return plugin->destroy(context);
}
