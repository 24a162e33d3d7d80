#include "InsituHttpPort.hh"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

namespace Insitu {

namespace {

const size_t LARGEST_REPLY = 8 << 20;

// A line break would let a value add headers or requests of its own.
std::string one_line(const CHARSTRING &text) {
  std::string line(text, text.lengthof());
  if (line.find_first_of("\r\n") != std::string::npos) {
    TTCN_error("A method, path or header holds a line break.");
  }
  return line;
}

std::string encode(const HttpRequest &request) {
  std::string message = one_line(request.method()) + " " + one_line(insitu__base__path) +
                        one_line(request.path()) + " HTTP/1.0\r\n";
  for (int index = 0; index < request.headers().size_of(); index++) {
    const HttpHeader &header = request.headers()[index];
    message += one_line(header.name()) + ": " + one_line(header.content()) + "\r\n";
  }
  TTCN_Buffer body;
  request.body().encode_utf8(body);
  message += "content-length: " + std::to_string(body.get_len()) + "\r\n\r\n";
  return message.append(reinterpret_cast<const char *>(body.get_data()), body.get_len());
}

int connect_to_entrance() {
  addrinfo hints = {}, *found = nullptr;
  hints.ai_socktype = SOCK_STREAM;
  const std::string port = std::to_string(static_cast<int>(insitu__port));
  if (getaddrinfo(insitu__host, port.c_str(), &hints, &found) != 0) {
    TTCN_error("The step's component has no address.");
  }
  const int connection = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool connected = connect(connection, found->ai_addr, found->ai_addrlen) == 0;
  freeaddrinfo(found);
  if (!connected) {
    close(connection);
    TTCN_error("Cannot connect to the tagging proxy.");
  }
  return connection;
}

} // namespace

void InsituHttpPort::outgoing_send(const HttpRequest &request) {
  const std::string message = encode(request);
  const int connection = connect_to_entrance();
  replies[connection] = "";
  Handler_Add_Fd_Read(connection);
  // If sending fails, reading finds the reply that explains it, or the end of the connection.
  for (size_t sent = 0; sent < message.size();) {
    const ssize_t length = ::send(connection, &message[sent], message.size() - sent, MSG_NOSIGNAL);
    if (length < 0 && errno != EINTR) {
      return;
    }
    sent += std::max<ssize_t>(length, 0);
  }
}

void InsituHttpPort::Handle_Fd_Event_Readable(int socket) {
  char buffer[1 << 16];
  const ssize_t length = read(socket, buffer, sizeof buffer);
  std::string &reply = replies[socket];
  if (length > 0 && reply.append(buffer, length).size() <= LARGEST_REPLY) {
    return;
  }
  if (length == 0) {
    deliver(reply);
  } else {
    deliver_failure(length < 0 ? strerror(errno) : "the reply is larger than 8 MiB");
  }
  close_one(socket);
}

void InsituHttpPort::deliver(const std::string &reply) {
  const size_t head_end = reply.find("\r\n\r\n");
  int status = 0;
  if (head_end == std::string::npos || sscanf(reply.c_str(), "HTTP/1.%*d %3d", &status) != 1) {
    return deliver_failure("the connection closed without a reply");
  }
  const std::string body = reply.substr(head_end + 4);
  HttpResponse response(status, NULL_VALUE, "");
  for (size_t start = reply.find("\r\n") + 2; start < head_end;) {
    const size_t end = reply.find("\r\n", start), colon = std::min(reply.find(':', start), end);
    const size_t value = std::min(reply.find_first_not_of(": \t", colon), end);
    std::string name = reply.substr(start, colon - start);
    const std::string content = reply.substr(value, end - value);
    std::transform(name.begin(), name.end(), name.begin(), [](unsigned char c) { return tolower(c); });
    // The reply to a HEAD has a length and no body.
    if (name == "content-length" && !body.empty() && content != std::to_string(body.size())) {
      return deliver_failure("the reply was cut short");
    }
    response.headers()[response.headers().size_of()] = HttpHeader(name.c_str(), content.c_str());
    start = end + 2;
  }
  response.body().decode_utf8(body.size(), reinterpret_cast<const unsigned char *>(body.data()));
  incoming_message(response);
}

void InsituHttpPort::deliver_failure(const char *why) {
  incoming_message(HttpResponse(0, NULL_VALUE, why));
}

void InsituHttpPort::close_one(int socket) {
  Handler_Remove_Fd_Read(socket);
  close(socket);
  replies.erase(socket);
}

void InsituHttpPort::close_all() {
  while (!replies.empty()) {
    close_one(replies.begin()->first);
  }
}

} // namespace Insitu
