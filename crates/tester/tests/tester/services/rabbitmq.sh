#!/bin/sh
# Starts RabbitMQ with the files in this folder. The arguments are two free ports for Erlang.
# Debian's wrapper would change the user, and an epmd that the broker starts would outlive it.
export HOME="$PWD" RABBITMQ_NODENAME=test@localhost RABBITMQ_CONF_ENV_FILE=/dev/null
export RABBITMQ_CONFIG_FILE="$PWD"/rabbitmq.conf RABBITMQ_ENABLED_PLUGINS_FILE="$PWD"/plugins
export RABBITMQ_MNESIA_BASE="$PWD"/data RABBITMQ_LOG_BASE="$PWD"/log
export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT="$1" RABBITMQ_DIST_PORT="$2"
export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+S 1 +sbwt none -kernel inet_dist_use_interface {127,0,0,1}'
epmd &
until epmd -names; do sleep 0.1; done
exec /usr/lib/rabbitmq/bin/rabbitmq-server
