//! An HTTP server on loopback whose every byte the test decides.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Mutex},
    thread,
};

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

/// A server answers no more than this, so that a client's endless retries fail the test.
const MAX_REQUESTS: usize = 200;

pub fn head(status: u16, length: usize) -> String {
    format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")
}

pub fn send(stream: &mut TcpStream, status: u16, body: &[u8]) {
    // A client may hang up first.
    let _ =
        stream.write_all(head(status, body.len()).as_bytes()).and_then(|()| stream.write_all(body));
}

impl Server {
    /// `answer` gets the request's number from 0, its path and its connection.
    pub fn new(answer: impl Fn(usize, &str, &mut TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let (requests, answer) = (Arc::clone(&server.requests), Arc::new(answer));
        thread::spawn(move || {
            for (number, stream) in listener.incoming().take(MAX_REQUESTS).enumerate() {
                let (requests, answer, mut stream) =
                    (Arc::clone(&requests), Arc::clone(&answer), stream.unwrap());
                thread::spawn(move || {
                    let lines: Vec<String> = BufReader::new(&stream)
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty())
                        .collect();
                    requests.lock().unwrap().push(lines.join("\n"));
                    answer(number, lines[0].split(' ').nth(1).unwrap(), &mut stream);
                });
            }
        });
        server
    }

    pub fn of_folder(folder: PathBuf) -> Self {
        Self::new(move |_, path, stream| match fs::read(folder.join(&path[1..])) {
            Ok(body) => send(stream, 200, &body),
            Err(_) => send(stream, 404, b""),
        })
    }

    /// The head of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
