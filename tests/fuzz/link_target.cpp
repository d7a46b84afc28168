// Both ends of the agent's protocol. Each talks only to a loopback port that this file has opened.

#include <array>
#include <thread>

#include "devices/socket/agent.h"
#include "npuscope/devices/devices.h"
#include "tests/fuzz/targets.h"
#include "tests/support/networks.h"

namespace npuscope::fuzz {
namespace {

using namespace std::chrono_literals;
using remote::Connection;

// An input's first byte says whose stream the rest is.
constexpr char from_client = '>';
constexpr char from_agent = '<';

constexpr std::chrono::milliseconds patience = 60s;

class LocalAgent {
 public:
  ~LocalAgent() { agent_.stop(); }

  const remote::Endpoint& endpoint() const { return agent_.endpoint(); }

  std::atomic<int> refusals = 0;

 private:
  void note(const std::string& message) {
    for (const char* words : {": refused", ": dropped", ": the device failed"})
      refusals += message.find(words) != std::string::npos ? 1 : 0;
  }

  remote::Agent agent_{open_device("host://"),
                       {.listen = {"127.0.0.1", 0},
                        .cache_bytes = 0,
                        .memory_bytes = 1 << 20,
                        .log = [this](const std::string& message) { note(message); }}};
  std::jthread thread_{[this] { agent_.serve(); }};
};

LocalAgent& local_agent() {
  static LocalAgent agent;
  return agent;
}

void send_and_drain(Connection& connection, std::string_view stream) {
  try {
    connection.write(std::as_bytes(std::span(stream)));
  } catch (const remote::LinkDown&) {
    return;
  }
  connection.finish(patience);
}

/// Makes every kind of request.
void act_as_client(const remote::Endpoint& agent) {
  static const Network network = [] {
    test::Net net;
    const ValueId x = net.conv(net.input({1, 2, 2, 2}), 2, 1);
    return test::compiled(net.finish({net.op("Softmax", {x})}), Stage::generated);
  }();
  const std::shared_ptr<Device> device = open_device("socket://" + agent.text());
  const std::vector<Tensor> inputs = test::random_inputs(network);
  Session session(network, {device}, {.threads = 1});
  session.enable_profiling();
  session.forward(inputs);
  const Tensor placed = inputs[0].to_device(device);
  session.forward({placed});
  session.profile();
  placed.to_host();
  device->reset();
}

/// Runs the client against `serve`, which gets its connection.
bool meet_client(const std::function<void(Connection&)>& serve) {
  static remote::Listener listener({"127.0.0.1", 0});
  const std::jthread peer([&] {
    if (const std::unique_ptr<Connection> client = listener.accept(patience)) {
      client->set_limit(patience);
      serve(*client);
    }
  });
  try {
    act_as_client(listener.endpoint());
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool run_link(std::string_view input) {
  if (input.empty()) return false;
  const std::string_view stream = input.substr(1);
  if (input[0] == from_agent)
    return meet_client([&](Connection& client) { send_and_drain(client, stream); });
  const int before = local_agent().refusals;
  Connection connection(local_agent().endpoint(), patience);
  send_and_drain(connection, stream);
  return local_agent().refusals == before;
}

void pass_on(Connection& from, Connection& to, std::string& copy) {
  std::array<char, 4096> block{};
  try {
    while (true) {
      const std::size_t count = from.read_some(std::as_writable_bytes(std::span(block)));
      copy.append(block.data(), count);
      to.write(std::as_bytes(std::span(block).first(count)));
    }
  } catch (const remote::LinkDown&) {
    to.cut();
  }
}

/// What the two sides say to each other.
Strings link_seeds() {
  Strings seeds = {{from_client}, {from_agent}};
  meet_client([&](Connection& client) {
    Connection agent(local_agent().endpoint(), patience);
    const std::jthread replies([&] { pass_on(agent, client, seeds[1]); });
    pass_on(client, agent, seeds[0]);
  });
  return seeds;
}

}  // namespace

Target link_target() { return {"link", run_link, link_seeds}; }

}  // namespace npuscope::fuzz
