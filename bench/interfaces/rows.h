// The rows of the section `interfaces`, for a Way of calling: a class with allocate and free, and
// whichever other calls its interface has. rows.py has the same rows for Python.
//
// A request is "FEATURE SCALE ROUNDS". Its answer has the seconds of a call, for each round and
// each of the feature's steps. Every round has other seeded sizes, and the first is not reported.
#ifndef BENCH_INTERFACES_ROWS_H
#define BENCH_INTERFACES_ROWS_H

#include "common/device.h"
#include "common/report.h"
#include "common/sizes.h"
#include "common/timing.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <map>

namespace bench
{

struct Block {
    void *pointer;
    size_t size;
};

using Blocks = std::vector<Block>;

// What one process sends to another, so that it can open a block.
using Handle = std::array<char, 96>;

template <class Way>
class Rows
{
  public:
    static int serve()
    {
        return report_failures([] {
            int importer = start_importer();
            check(cudaFree(nullptr));
            Report().print();
            std::string feature;
            for (size_t scale = 0, rounds = 0; std::cin >> feature >> scale >> rounds;)
                Rows(importer, scale).answer(feature, rounds);
            close(importer);
            wait(nullptr);
        });
    }

  private:
    static constexpr size_t BLOCKS = 500;
    static constexpr size_t SHARED = 30;
    static constexpr double LEAST_SECONDS = 0.05;
    static constexpr size_t MOST_ROUNDS = 30;

    Rows(int importer, size_t scale) : importer_(importer), scale_(scale)
    {
    }

    void answer(const std::string &feature, size_t rounds)
    {
        const std::map<std::string, void (Rows::*)()> features{{"allocate", &Rows::allocate},
                                                               {"use", &Rows::use},
                                                               {"lookup", &Rows::lookup},
                                                               {"register", &Rows::pin},
                                                               {"copy", &Rows::copy},
                                                               {"share", &Rows::share},
                                                               {"sleep", &Rows::sleep},
                                                               {"trim", &Rows::trim},
                                                               {"statistics", &Rows::statistics}};
        auto round = [&] {
            (this->*features.at(feature))();
            check(cudaDeviceSynchronize());
        };
        round();
        seconds_.clear();
        Stopwatch watch;
        for (size_t done = 0;
             done < rounds || (done < MOST_ROUNDS && watch.seconds() < LEAST_SECONDS); done++)
            round();
        Report report;
        for (const auto &[step, seconds] : seconds_)
            report.add(step.c_str(), seconds);
        report.print();
    }

    template <class Work>
    void time(const char *step, size_t calls, Work work)
    {
        Stopwatch watch;
        work();
        double seconds = watch.seconds();
        seconds_[step].push_back(seconds / static_cast<double>(calls));
    }

    Blocks plan(size_t count = BLOCKS, size_t least = 256, size_t most = MiB)
    {
        Blocks blocks(count * scale_);
        for (Block &block : blocks)
            block.size = log_uniform(random_, least, most);
        return blocks;
    }

    void take(Blocks &blocks)
    {
        for (Block &block : blocks)
            block.pointer = way_.allocate(block.size);
    }

    void give(const Blocks &blocks)
    {
        for (const Block &block : blocks)
            way_.free(block);
    }

    template <class Work>
    void holding(Blocks blocks, Work work)
    {
        take(blocks);
        std::shuffle(blocks.begin(), blocks.end(), random_);
        check(cudaDeviceSynchronize());
        work(blocks);
        give(blocks);
    }

    // Touched, and aligned as malloc aligns it.
    char *pageable(size_t size)
    {
        host_.resize(size, 1);
        return host_.data();
    }

    void allocate()
    {
        Blocks blocks = plan();
        time("allocate", blocks.size(), [&] { take(blocks); });
        std::shuffle(blocks.begin(), blocks.end(), random_);
        time("free", blocks.size(), [&] { give(blocks); });
    }

    // With the allocation and the free, to which most allocators leave the work.
    void use()
    {
        if constexpr (requires { &Way::use; }) {
            Blocks blocks = plan();
            time("use on a stream", blocks.size(), [&] {
                take(blocks);
                for (const Block &block : blocks)
                    way_.use(block.pointer);
                give(blocks);
            });
        }
    }

    void lookup()
    {
        if constexpr (requires { &Way::lookup; }) {
            holding(plan(), [&](const Blocks &blocks) {
                time("lookup", blocks.size(), [&] {
                    for (const Block &block : blocks)
                        way_.lookup(static_cast<char *>(block.pointer) + block.size / 2);
                });
            });
        }
    }

    void pin()
    {
        if constexpr (requires { &Way::pin_and_unpin; }) {
            Block host{pageable(16 * MiB * scale_), 16 * MiB * scale_};
            time("register", 1, [&] { way_.pin_and_unpin(host); });
        }
    }

    void copy()
    {
        if constexpr (requires { &Way::copy; }) {
            size_t size = 4 * MiB * scale_;
            char *host = pageable(size);
            holding({{nullptr, size}}, [&](const Blocks &blocks) {
                time("copy up", 1, [&] { way_.copy(blocks[0].pointer, host, size); });
                time("copy down", 1, [&] { way_.copy(host, blocks[0].pointer, size); });
            });
        }
    }

    void share()
    {
        if constexpr (requires { &Way::open; }) {
            holding(plan(SHARED, 4 * KiB, 64 * MiB), [&](const Blocks &blocks) {
                std::vector<Handle> handles(blocks.size());
                time("share: export", blocks.size(), [&] {
                    for (size_t i = 0; i < blocks.size(); i++)
                        way_.export_block(blocks[i].pointer, handles[i]);
                });
                double seconds = 0;
                if (send(importer_, handles.data(), handles.size() * sizeof(Handle), MSG_NOSIGNAL) <
                        0 ||
                    recv(importer_, &seconds, sizeof seconds, 0) != sizeof seconds)
                    throw std::runtime_error("the importer has ended");
                seconds_["share: open"].push_back(seconds / static_cast<double>(blocks.size()));
            });
        }
    }

    static void import_blocks(int socket)
    {
        Way way;
        std::vector<Handle> handles(100 * SHARED);
        for (ssize_t bytes;
             (bytes = recv(socket, handles.data(), handles.size() * sizeof(Handle), 0)) > 0;) {
            std::vector<void *> opened(static_cast<size_t>(bytes) / sizeof(Handle));
            Stopwatch watch;
            for (size_t i = 0; i < opened.size(); i++)
                opened[i] = way.open(handles[i]);
            double seconds = watch.seconds();
            for (void *pointer : opened)
                way.close(pointer);
            (void)send(socket, &seconds, sizeof seconds, MSG_NOSIGNAL);
        }
    }

    // Before CUDA starts, since a child of fork could not use it.
    static int start_importer()
    {
        int ends[2] = {-1, -1};
        if constexpr (requires { &Way::open; }) {
            if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
                throw std::runtime_error("no pair of sockets");
            if (fork() == 0) {
                close(ends[0]);
                _exit(report_failures([&] { import_blocks(ends[1]); }));
            }
            close(ends[1]);
        }
        return ends[0];
    }

    void sleep()
    {
        if constexpr (requires { &Way::sleep; }) {
            holding(plan(8, 16 * MiB, 16 * MiB), [&](Blocks &blocks) {
                time("sleep", 1, [&] { way_.sleep(blocks); });
                time("wake", 1, [&] { way_.wake(blocks); });
            });
        }
    }

    void trim()
    {
        if constexpr (requires { &Way::trim; }) {
            holding(plan(), [](const Blocks &) {});
            check(cudaDeviceSynchronize());
            time("trim", 1, [&] { way_.trim(); });
        }
    }

    void statistics()
    {
        if constexpr (requires { &Way::statistics; }) {
            holding(plan(), [&](const Blocks &) {
                constexpr size_t CALLS = 100;
                time("statistics", CALLS, [&] {
                    for (size_t call = 0; call < CALLS; call++)
                        way_.statistics();
                });
            });
        }
    }

    int importer_;
    size_t scale_;
    Way way_;
    Random random_{scale_};
    std::vector<char> host_;
    std::map<std::string, std::vector<double>> seconds_;
};

} // namespace bench

#endif
