/* Chain replication of a table from strings to integers, while a master removes and adds replicas.
 *
 * Rank 0 is the master, the next ranks are replicas, and the rest are clients. The master changes one link at a time
 * and waits until it is whole. A link carries nothing until its two ends have exchanged SYNC and SYNCED, so whatever
 * is left in flight from an older link between the same ranks is dropped. Every request gets exactly one answer. */
#include "workload.h"

enum { MASTER = 0, NONE = -1, KEY_COUNT = 8, KEY_BYTES = 8, BUFFER_BYTES_PER_RANK = 1 << 18 };
static const char KEYS[KEY_COUNT][KEY_BYTES] = {"ash", "birch", "cedar", "elm", "fir", "hazel", "oak", "yew"};

enum Tag {
    INCREMENT, GET, ANSWER, REFUSAL,            /* client and replica */
    WHERE, ENDS, PROGRESS,                      /* client and master */
    CONFIGURE, REMOVE, CONFIGURED, STOP,        /* master and replica */
    UPDATE, ACK, SYNC, ENTRY, SEEN, SYNCED, BYE, /* replica and replica; ENTRY also reports a table to the master */
    DONE,                                       /* ends that report */
};

typedef struct {
    char key[KEY_BYTES];
    int64_t value, xid, acknowledged, client, request;
    int64_t front, back; /* the head and the tail, or a predecessor and a successor */
} Message;

typedef struct {
    int count;
    struct {
        char key[KEY_BYTES];
        int64_t value;
    } entries[KEY_COUNT];
} Table;

static int replicas, clients;

/* Buffered, because two ranks often send to each other at once. */
static void post(int to, enum Tag tag, Message message) {
    MPI_Bsend(&message, sizeof message, MPI_BYTE, to, tag, MPI_COMM_WORLD);
}

static enum Tag receive(Message *message, int *from) {
    MPI_Status status;
    MPI_Recv(message, sizeof *message, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    *from = status.MPI_SOURCE;
    return status.MPI_TAG;
}

/* The key's value, which starts at 0. */
static int64_t *slot(Table *table, const char *key) {
    int at = 0;
    while (at < table->count && strcmp(table->entries[at].key, key) != 0) at++;
    if (at == table->count) strcpy(table->entries[table->count++].key, key);
    return &table->entries[at].value;
}

static void post_table(int to, const Table *table) {
    for (int at = 0; at < table->count; at++) {
        Message entry = {.value = table->entries[at].value};
        strcpy(entry.key, table->entries[at].key);
        post(to, ENTRY, entry);
    }
}

/* ---- Clients ---- */

static int64_t call(enum Tag tag, Message request) {
    static Message ends = {.front = 1, .back = 1};
    for (bool is_first = true;; is_first = false) {
        post(tag == INCREMENT ? ends.front : ends.back, tag, request);
        if (is_first && tag == INCREMENT) pause_a_while();
        Message reply;
        int from;
        if (receive(&reply, &from) == ANSWER) return reply.value;
        post(MASTER, WHERE, (Message){0});
        receive(&ends, &from);
    }
}

static void run_client(void) {
    Random random = random_stream(rank, 0);
    Table added = {0}, least = {0};
    for (int64_t round = 1; round <= rounds; round++) {
        Message request = {.client = rank, .request = round};
        strcpy(request.key, KEYS[draw_below(&random, KEY_COUNT)]);
        request.value = 1 + draw_below(&random, 100);
        call(INCREMENT, request);
        *slot(&added, request.key) += request.value;
        post(MASTER, PROGRESS, (Message){0});
        int64_t value = call(GET, request);
        verify(value >= *slot(&least, request.key) + request.value, "a read shows every acknowledged increment");
        *slot(&least, request.key) = value;
    }
    post_table(MASTER, &added);
    post(MASTER, DONE, (Message){0});
}

/* ---- Replicas ---- */

static struct {
    bool is_member, hears_predecessor, feeds_successor;
    int predecessor, successor;
    Table table;
    int64_t xid, acknowledged; /* the xid is NONE until it has a table */
    int64_t *seen;             /* by client: its newest request in the table */
    int64_t *awaited;          /* by client: the xid whose acknowledgement answers it, or 0 */
    Message *sent;             /* oldest first */
    int sent_count;
} me;

static void settle(int64_t xid) {
    if (xid > me.acknowledged) {
        me.acknowledged = xid;
        int settled = 0;
        while (settled < me.sent_count && me.sent[settled].xid <= xid) settled++;
        me.sent_count -= settled;
        if (settled > 0) memmove(me.sent, me.sent + settled, me.sent_count * sizeof *me.sent);
        if (me.predecessor != NONE) post(me.predecessor, ACK, (Message){.acknowledged = xid});
    }
    for (int client = 0; client < size; client++) {
        if (me.awaited[client] == 0 || me.awaited[client] > me.acknowledged) continue;
        me.awaited[client] = 0;
        post(client, ANSWER, (Message){0});
    }
}

static void apply(Message update) {
    if (update.xid <= me.xid) return;
    verify(update.xid == me.xid + 1, "updates arrive in order");
    me.xid = update.xid;
    me.seen[update.client] = update.request;
    *slot(&me.table, update.key) = update.value;
    me.sent = realloc(me.sent, (me.sent_count + 1) * sizeof *me.sent);
    me.sent[me.sent_count++] = update;
    if (me.feeds_successor) post(me.successor, UPDATE, update);
}

static void increment(Message request) {
    if (request.request > me.seen[request.client]) {
        request.value += *slot(&me.table, request.key);
        request.xid = me.xid + 1;
        apply(request);
    }
    me.awaited[request.client] = me.xid;
}

static void leave_chain(void) {
    /* In place of the broken connection that a client would notice. */
    for (int client = 0; client < size; client++) {
        if (me.awaited[client] != 0) post(client, REFUSAL, (Message){0});
        me.awaited[client] = me.seen[client] = 0;
    }
    me.is_member = me.hears_predecessor = me.feeds_successor = false;
    me.predecessor = me.successor = me.xid = NONE;
    me.acknowledged = me.sent_count = 0;
    me.table = (Table){0};
}

static void configure(int predecessor, int successor) {
    bool has_new_predecessor = predecessor != me.predecessor;
    me.is_member = true;
    me.feeds_successor &= successor == me.successor;
    me.hears_predecessor &= !has_new_predecessor;
    me.predecessor = predecessor;
    me.successor = successor;
    if (predecessor == NONE && me.xid == NONE) me.xid = 0;
    if (predecessor != NONE && has_new_predecessor)
        post(predecessor, SYNC, (Message){.xid = me.xid, .acknowledged = me.acknowledged});
    else post(MASTER, CONFIGURED, (Message){0});
}

static void bring_successor_up_to_date(Message sync) {
    settle(sync.acknowledged);
    if (sync.xid == NONE) {
        post_table(me.successor, &me.table);
        for (int client = replicas + 1; client < size; client++)
            post(me.successor, SEEN, (Message){.client = client, .request = me.seen[client]});
    }
    post(me.successor, SYNCED, (Message){.xid = sync.xid == NONE ? me.xid : sync.xid});
    for (int at = 0; at < me.sent_count; at++) post(me.successor, UPDATE, me.sent[at]);
    me.feeds_successor = true;
}

static bool is_tail(void) { return me.is_member && me.successor == NONE && me.xid != NONE; }

static void handle(enum Tag tag, Message message, int from) {
    switch (tag) {
    case INCREMENT:
        if (me.is_member && me.predecessor == NONE) increment(message);
        else post(from, REFUSAL, (Message){0});
        break;
    case GET: post(from, is_tail() ? ANSWER : REFUSAL, (Message){.value = *slot(&me.table, message.key)}); break;
    case UPDATE:
        if (from == me.predecessor && me.hears_predecessor) apply(message);
        break;
    case ACK:
        if (from == me.successor && me.feeds_successor) settle(message.acknowledged);
        break;
    case CONFIGURE: configure(message.front, message.back); break;
    case REMOVE:
        leave_chain();
        post(MASTER, CONFIGURED, (Message){0});
        break;
    case SYNC: bring_successor_up_to_date(message); break;
    case ENTRY: *slot(&me.table, message.key) = message.value; break;
    case SEEN: me.seen[message.client] = message.request; break;
    case SYNCED:
        me.xid = message.xid;
        me.hears_predecessor = true;
        post(MASTER, CONFIGURED, (Message){0});
        break;
    default: verify(false, "a replica gets only messages for replicas");
    }
    settle(is_tail() ? me.xid : me.acknowledged);
}

static void run_replica(void) {
    me.seen = calloc(size, sizeof *me.seen);
    me.awaited = calloc(size, sizeof *me.awaited);
    leave_chain();
    bool has_stopped = false;
    /* BYE is the last message from each replica, so none is left in flight at the end. */
    for (int byes = 0; byes < replicas;) {
        Message message;
        int from;
        enum Tag tag = receive(&message, &from);
        if (tag == BYE) {
            byes++;
        } else if (tag == STOP) {
            has_stopped = true;
            for (int other = 1; other <= replicas; other++) post(other, BYE, (Message){0});
        } else if (!has_stopped) {
            handle(tag, message, from);
        }
    }
    post_table(MASTER, &me.table);
    post(MASTER, DONE, (Message){.xid = me.xid});
}

/* ---- The master ---- */

static struct {
    int *chain, length; /* oldest first; the ranks that are out follow those that are in */
    int64_t increments, configured, done;
    Table *tables; /* by replica; the master's own place holds the sum of what the clients added */
} master;

static void serve_until(const int64_t *counter, int64_t target) {
    while (*counter < target) {
        Message message;
        int from;
        switch (receive(&message, &from)) {
        case WHERE:
            post(from, ENDS, (Message){.front = master.chain[0], .back = master.chain[master.length - 1]});
            break;
        case PROGRESS: master.increments++; break;
        case CONFIGURED: master.configured++; break;
        case ENTRY: *slot(&master.tables[from <= replicas ? from : MASTER], message.key) += message.value; break;
        case DONE:
            verify(from > replicas || message.xid == clients * rounds, "each increment got exactly one xid");
            master.done++;
            break;
        default: verify(false, "the master gets only messages for the master");
        }
    }
}

static void order(int replica, enum Tag tag, Message message) {
    post(replica, tag, message);
    serve_until(&master.configured, master.configured + 1);
}

static int member_at(int position) { return position >= 0 && position < master.length ? master.chain[position] : NONE; }

/* Joins the replica at `position` to the one before it, which learns of it first. Either may be missing. */
static void mend_link(int position) {
    for (int at = position - 1; at <= position; at++)
        if (member_at(at) != NONE)
            order(member_at(at), CONFIGURE, (Message){.front = member_at(at - 1), .back = member_at(at + 1)});
}

static void add_replica(void) { mend_link(master.length++); }

static void remove_replica(int position) {
    int removed = master.chain[position];
    order(removed, REMOVE, (Message){0});
    memmove(master.chain + position, master.chain + position + 1, (replicas - position - 1) * sizeof *master.chain);
    master.chain[replicas - 1] = removed;
    master.length--;
    mend_link(position);
}

static void run_master(void) {
    master.chain = calloc(replicas, sizeof *master.chain);
    master.tables = calloc(replicas + 1, sizeof *master.tables);
    for (int at = 0; at < replicas; at++) master.chain[at] = at + 1;
    while (master.length < replicas) add_replica();

    Random random = random_stream(MASTER, 0);
    int64_t removals = 0;
    for (int64_t due = 1; due < clients * rounds; due += 1 + draw_below(&random, 8)) {
        serve_until(&master.increments, due);
        bool removes = master.length == replicas || (master.length > 1 && draw_below(&random, 2) == 0);
        if (removes) remove_replica(draw_below(&random, master.length));
        else add_replica();
        removals += removes;
    }
    while (master.length < replicas) add_replica();
    serve_until(&master.done, clients);
    for (int replica = 1; replica <= replicas; replica++) post(replica, STOP, (Message){0});
    serve_until(&master.done, clients + replicas);

    for (int key = 0; key < KEY_COUNT; key++) {
        int64_t added = *slot(&master.tables[MASTER], KEYS[key]);
        for (int replica = 1; replica <= replicas; replica++)
            verify(*slot(&master.tables[replica], KEYS[key]) == added, "each replica counted each increment once");
        printf("%s = %" PRId64 "\n", KEYS[key], added);
    }
    printf("%d replicas agree on %" PRId64 " increments after %" PRId64 " removals; the head is rank %d\n", replicas,
           clients * rounds, removals, master.chain[0]);
}

int main(int argc, char **argv) {
    start(argc, argv, "chain_replication [--replicas N]", 100);
    int64_t wanted = take_number("--replicas", 3);
    end_arguments();
    require(wanted >= 2 && wanted + 2 <= size, "it takes a master, 2 or more replicas and a client, a rank each");
    replicas = wanted;
    clients = size - 1 - replicas;

    int bytes = size < 1024 ? size * BUFFER_BYTES_PER_RANK : 1024 * BUFFER_BYTES_PER_RANK;
    void *buffer = malloc(bytes);
    MPI_Buffer_attach(buffer, bytes);
    if (rank == MASTER) run_master();
    else if (rank <= replicas) run_replica();
    else run_client();
    MPI_Buffer_detach(&buffer, &bytes);
    free(buffer);
    MPI_Finalize();
    return 0;
}
