#ifndef InsituHttpPort_HH
#define InsituHttpPort_HH

#include <map>
#include <string>

#include "Insitu.hh"

namespace Insitu {

// Sends each request as HTTP/1.0 on a connection of its own, so that a reply is all that comes before
// the connection closes. The tagging proxy speaks the component's own version of HTTP, and TLS.
class InsituHttpPort : public InsituHttpPort_BASE {
public:
  explicit InsituHttpPort(const char *name = nullptr) : InsituHttpPort_BASE(name) {}
  ~InsituHttpPort() { close_all(); }

protected:
  void user_unmap(const char *, Map_Params &) override { close_all(); }
  void outgoing_send(const HttpRequest &request) override;

private:
  void Handle_Fd_Event_Readable(int socket) override;
  void deliver(const std::string &reply);
  void deliver_failure(const char *why);
  void close_one(int socket);
  void close_all();

  // What has arrived so far, by socket.
  std::map<int, std::string> replies;
};

} // namespace Insitu

#endif
