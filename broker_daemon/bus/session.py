"""One client of the embedded server: MQTT 3.1.1 with clean sessions and nothing retained.

amqtt reads and writes the packets. Its own `Broker` is not used: that queues without bound, and lets
a login that it goes on to refuse replace another client's session.
"""

import asyncio
import hmac
from typing import Any

from amqtt.adapters import BufferReader, StreamReaderAdapter
from amqtt.mqtt import connack, packet, packet_class
from amqtt.mqtt.pingresp import PingRespPacket
from amqtt.mqtt.puback import PubackPacket
from amqtt.mqtt.pubcomp import PubcompPacket
from amqtt.mqtt.publish import PublishPacket
from amqtt.mqtt.pubrec import PubrecPacket
from amqtt.mqtt.suback import SubackPacket
from amqtt.mqtt.unsuback import UnsubackPacket

from broker_daemon.bus import MAX_PACKET_BYTES, MAX_UNSENT_BYTES, log
from broker_daemon.bus.router import Router, is_filter, is_topic

LOGIN_TIMEOUT_S = 5
MAX_LOGIN_BYTES = 2**14
MAX_FILTERS = 1000
MAX_FILTER_LENGTH = 1000
_PROTOCOL_LEVEL = 4  # MQTT 3.1.1
_REFUSED_FILTER = 0x80


class Session:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, router: Router) -> None:
        self._reader = reader
        self._headers = StreamReaderAdapter(reader)
        self._writer = writer
        self._router = router
        self._filters: set[str] = set()

    async def serve(self, token: str) -> None:
        try:
            async with asyncio.timeout(LOGIN_TIMEOUT_S):
                login = await self._read(MAX_LOGIN_BYTES)
            if self._admit(login, token):
                while self._obey(await self._read(MAX_PACKET_BYTES)):
                    pass
        except Exception as error:  # amqtt raises many kinds for malformed packets
            log.debug("Closing a connection: %r", error)
        finally:
            for topic_filter in self._filters:
                self._router.remove(topic_filter, self._forward)

    async def _read(self, limit_bytes: int) -> Any:
        header = await packet.MQTTFixedHeader.from_stream(self._headers)
        if header is None:
            raise EOFError
        if header.remaining_length > limit_bytes:
            raise ValueError(f"a packet of {header.remaining_length} bytes is too large")
        body = await self._reader.readexactly(header.remaining_length)
        return await packet_class(header).from_stream(BufferReader(body), fixed_header=header)

    def _admit(self, login: Any, token: str) -> bool:
        if login.fixed_header.packet_type != packet.CONNECT:
            return False
        if login.proto_level != _PROTOCOL_LEVEL:
            verdict = connack.UNACCEPTABLE_PROTOCOL_VERSION
        elif hmac.compare_digest((login.password or "").encode(), token.encode()):
            verdict = connack.CONNECTION_ACCEPTED
        else:
            verdict = connack.NOT_AUTHORIZED
        self._send(connack.ConnackPacket.build(0, verdict))
        return bool(verdict == connack.CONNECTION_ACCEPTED)

    def _obey(self, request: Any) -> bool:
        """False ends the session."""
        match request.fixed_header.packet_type:
            case packet.PUBLISH if is_topic(request.topic_name):
                self._router.route(request.topic_name, bytes(request.data))
                if request.qos:
                    self._send((PubackPacket if request.qos == 1 else PubrecPacket).build(request.packet_id))
            case packet.PUBREL:
                self._send(PubcompPacket.build(request.packet_id))
            case packet.SUBSCRIBE:
                grants = [self._subscribe(topic_filter) for topic_filter, _ in request.payload.topics]
                self._send(SubackPacket.build(request.variable_header.packet_id, grants))
            case packet.UNSUBSCRIBE:
                for topic_filter in self._filters.intersection(request.payload.topics):
                    self._filters.remove(topic_filter)
                    self._router.remove(topic_filter, self._forward)
                self._send(UnsubackPacket.build(request.variable_header.packet_id))
            case packet.PINGREQ:
                self._send(PingRespPacket.build())
            case _:
                return False
        return True

    def _subscribe(self, topic_filter: str) -> int:
        is_too_much = len(self._filters) >= MAX_FILTERS or len(topic_filter) > MAX_FILTER_LENGTH
        if is_too_much or not is_filter(topic_filter):
            return _REFUSED_FILTER
        self._filters.add(topic_filter)
        self._router.add(topic_filter, self._forward)
        return 0  # the quality of service granted

    def _forward(self, topic: str, payload: bytes) -> None:
        self._send(PublishPacket.build(topic, payload, None, False, 0, False))

    def _send(self, answer: Any) -> None:
        transport = self._writer.transport
        if not transport.is_closing() and transport.get_write_buffer_size() < MAX_UNSENT_BYTES:
            transport.write(answer.to_bytes())
