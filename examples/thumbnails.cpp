/*
 * thumbnails FILE...: shrinks each picture to FILE.thumb.png, with stb_image.
 *
 * That library trusts its input, so a damaged file can make it crash, run for minutes or take
 * gigabytes. It therefore decodes in worker processes, under limits, and a bad file costs only
 * itself.
 */
#include <covey.hpp>
#include <stb_image.h>
#include <stb_image_write.h>

#include <algorithm>
#include <iostream>

namespace
{

constexpr int longest_side = 64;
constexpr int channels = 3;

struct picture {
    int width;
    int height;
    std::vector<unsigned char> pixels;
};

std::size_t offset_of(int x, int y, int width)
{
    return (std::size_t(y) * std::size_t(width) + std::size_t(x)) * channels;
}

/* The task. It writes no file, so a kill leaves none half written. */
picture make_thumbnail(const std::string &path)
{
    int width = 0;
    int height = 0;
    std::unique_ptr<unsigned char, void (*)(void *)> pixels(
        stbi_load(path.c_str(), &width, &height, nullptr, channels), stbi_image_free);
    if (!pixels) {
        const char *reason = stbi_failure_reason();
        throw std::runtime_error(reason && *reason ? reason : "unreadable");
    }

    int step = (std::max({width, height, 1}) + longest_side - 1) / longest_side;
    picture small{(width + step - 1) / step, (height + step - 1) / step, {}};
    for (int y = 0; y < height; y += step) {
        for (int x = 0; x < width; x += step) {
            const unsigned char *pixel = pixels.get() + offset_of(x, y, width);
            small.pixels.insert(small.pixels.end(), pixel, pixel + channels);
        }
    }
    return small;
}

void save(const picture &small, const std::string &path)
{
    if (!stbi_write_png(path.c_str(), small.width, small.height, channels, small.pixels.data(), 0))
        throw std::runtime_error("cannot write " + path);
}

} // namespace

/* A worker that has read a hostile file may send anything, so the sides must fit the pixels. */
template <> struct covey::codec<picture> {
    static void write(writer &out, const picture &value)
    {
        out.write(value.width, value.height, value.pixels);
    }

    static picture read(reader &in)
    {
        picture value{in.read<int>(), in.read<int>(), in.read<std::vector<unsigned char>>()};
        if (value.width < 1 || value.height < 1 ||
            value.pixels.size() != offset_of(0, value.height, value.width))
            throw std::runtime_error("the picture has no pixels, or too few for its size");
        return value;
    }
};

int main(int argc, char **argv)
try {
    covey_main();
    std::vector<std::string> paths(argv + 1, argv + argc);
    covey::pool_options options;
    options.time_limit = std::chrono::seconds(30);
    options.memory_limit = 256 << 20;
    covey::process_pool pool(options);

    std::vector<std::string> failures;
    for (auto &[index, thumbnail] : pool.map_completed(make_thumbnail, paths)) {
        try {
            save(thumbnail.get(), paths[index] + ".thumb.png");
        } catch (const covey::error &crash) {
            failures.push_back(paths[index] + ": " + crash.what() + "\n" + crash.backtrace());
        } catch (const std::exception &refusal) {
            failures.push_back(paths[index] + ": " + refusal.what() + "\n");
        }
    }

    std::cout << paths.size() - failures.size() << " made, " << failures.size() << " failed\n";
    std::sort(failures.begin(), failures.end());
    for (const std::string &failure : failures)
        std::cout << failure;
    return failures.empty() ? 0 : 1;
} catch (const std::exception &failure) {
    std::cerr << "thumbnails: " << failure.what() << "\n";
    return 2;
}
